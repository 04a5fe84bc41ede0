"""The toolchain layers that a ref keeps as notes, so that they stay and travel with it."""

from collections.abc import Iterable, Iterator, Mapping

from traaviis.objects import refs
from traaviis.objects.documents import Lock, TaskSpec, load
from traaviis.objects.store import Store, Transaction
from traaviis.toolchains.layers import LAYER_NOTES, Layers, keys_of, own_layer
from traaviis.toolchains.toolchain import version_for


def held_layers(store: Store, task_ids: Iterable[str]) -> dict[str, str]:
    """Return, by key, those of the tasks' layers that were built here."""
    found = {}
    for lock, python, _ in _locks(store, task_ids):
        for key in keys_of(lock, python):
            if layer := own_layer(store, key):
                found[key] = layer
    return found


def built_layers(layers: Layers, task_ids: Iterable[str]) -> dict[str, str]:
    """Return the tasks' layers by key, building those that are absent."""
    each = (layers.of(*locked) for locked in _locks(layers.store, task_ids))
    return {key: layer for found in each for key, layer in found.items()}


def keep_layers(transaction: Transaction, ref: str, layers: Mapping[str, str]) -> None:
    for key, layer in layers.items():
        refs.attach(transaction, ref, LAYER_NOTES + key, layer, about=key)


def _locks(store: Store, task_ids: Iterable[str]) -> Iterator[tuple[Lock, str, str]]:
    """Yield each distinct lock with its Python, and a task that has it."""
    specs = ((load(store, task_id, TaskSpec), task_id) for task_id in set(task_ids))
    distinct = {(spec.lock, spec.python): task_id for spec, task_id in specs if spec.lock}
    for (lock_id, python), task_id in distinct.items():
        yield load(store, lock_id, Lock), version_for(python, ()), task_id
