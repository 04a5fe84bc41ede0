"""Wasmtime, called through its C API.

Importing the `wasmtime` package binds every function of the library, which takes about as long as
Python takes to start. So this loads the library that the package ships, and binds a few.
"""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import POINTER, Structure, byref, c_bool, c_char_p, c_size_t, c_uint64, c_void_p
from functools import cache, lru_cache
from typing import Any


class WasmError(Exception):
    """Wasmtime could not load, compile or run."""


class _Vector(Structure):
    _fields_ = (("size", c_size_t), ("data", c_void_p))


_VECTOR = POINTER(_Vector)

# The result, then the parameters.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "wasm_byte_vec_delete": (None, _VECTOR),
    "wasm_config_new": (c_void_p,),
    "wasm_engine_new_with_config": (c_void_p, c_void_p),
    "wasm_extern_as_func": (c_void_p, c_void_p),
    "wasm_extern_as_memory": (c_void_p, c_void_p),
    "wasm_extern_vec_delete": (None, _VECTOR),
    "wasm_func_call": (c_void_p, c_void_p, _VECTOR, _VECTOR),
    "wasm_instance_delete": (None, c_void_p),
    "wasm_instance_exports": (None, c_void_p, _VECTOR),
    "wasm_instance_new": (c_void_p, c_void_p, c_void_p, _VECTOR, c_void_p),
    "wasm_memory_data": (c_void_p, c_void_p),
    "wasm_memory_data_size": (c_size_t, c_void_p),
    "wasm_module_delete": (None, c_void_p),
    "wasm_module_new": (c_void_p, c_void_p, _VECTOR),
    "wasm_store_delete": (None, c_void_p),
    "wasm_store_new": (c_void_p, c_void_p),
    "wasm_trap_delete": (None, c_void_p),
    "wasmtime_config_memory_reservation_set": (None, c_void_p, c_uint64),
    "wasmtime_config_parallel_compilation_set": (None, c_void_p, c_bool),
    "wasmtime_error_delete": (None, c_void_p),
    "wasmtime_wat2wasm": (c_void_p, c_char_p, c_size_t, _VECTOR),
}


class Instance:
    """A running module whose two exports are a memory and a function of no arguments."""

    def __init__(self, library: str, text: str) -> None:
        api, engine = _load(library)
        module = _compile(library, text)
        store = api.wasm_store_new(engine)
        instance = api.wasm_instance_new(store, module.pointer, byref(_Vector()), None)
        if not instance:
            api.wasm_store_delete(store)
            raise WasmError("wasmtime could not get memory for the world")
        exports = _Vector()
        api.wasm_instance_exports(instance, byref(exports))
        _free_with(self, _close, api, exports, instance, store)
        memory, function = (c_void_p * 2).from_address(exports.data)
        memory = api.wasm_extern_as_memory(memory)
        self._api = api
        self._function = api.wasm_extern_as_func(function)
        self._nothing = byref(_Vector())
        # Valid only while this instance lives. The memory has a fixed size, so it never moves.
        array = ctypes.c_ubyte * api.wasm_memory_data_size(memory)
        self.memory = memoryview(array.from_address(api.wasm_memory_data(memory))).cast("B")

    def call(self) -> None:
        if trap := self._api.wasm_func_call(self._function, self._nothing, self._nothing):
            self._api.wasm_trap_delete(trap)
            raise WasmError("the compiled world trapped")


class _Module:
    def __init__(self, api: ctypes.CDLL, pointer: int) -> None:
        self.pointer = pointer
        _free_with(self, api.wasm_module_delete, pointer)


@cache
def _load(library: str) -> tuple[ctypes.CDLL, int]:
    try:
        api = ctypes.CDLL(library)
        for name, (result, *parameters) in _SIGNATURES.items():
            function = getattr(api, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as cause:
        raise WasmError(f"wasmtime's library does not load: {cause}") from cause
    config = api.wasm_config_new()
    # By default it starts a pool of threads, and reserves 4 GiB of addresses for each run.
    api.wasmtime_config_parallel_compilation_set(config, False)
    api.wasmtime_config_memory_reservation_set(config, 0)
    return api, api.wasm_engine_new_with_config(config)


@lru_cache(maxsize=16)
def _compile(library: str, text: str) -> _Module:
    api, engine = _load(library)
    source, binary = text.encode(), _Vector()
    if error := api.wasmtime_wat2wasm(source, len(source), byref(binary)):
        api.wasmtime_error_delete(error)
        raise WasmError("wasmtime could not read the compiled world")
    store = api.wasm_store_new(engine)
    pointer = api.wasm_module_new(store, byref(binary))
    api.wasm_byte_vec_delete(byref(binary))
    api.wasm_store_delete(store)
    if not pointer:
        raise WasmError("wasmtime could not compile the world")
    return _Module(api, pointer)


def _free_with(owner: object, free: Callable[..., object], *arguments: object) -> None:
    # Not at exit, when another thread may still be running the code.
    weakref.finalize(owner, free, *arguments).atexit = False


def _close(api: ctypes.CDLL, exports: _Vector, instance: int, store: int) -> None:
    api.wasm_extern_vec_delete(byref(exports))
    api.wasm_instance_delete(instance)
    api.wasm_store_delete(store)
