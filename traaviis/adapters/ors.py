"""The Open Reward Standard, as its official clients speak it."""

import asyncio
import contextlib
import hmac
import json
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from traaviis import __version__
from traaviis.adapters.web import MAX_BODY_BYTES
from traaviis.objects.canonical import Document, parse
from traaviis.objects.refusal import Disturbed, Refusal
from traaviis.runs.serving import EpisodeServer, ServedEpisode

type Handler = Callable[[Request], Awaitable[Any]]

_CHUNK = 4096
_KEEP_ALIVE_SECONDS = 10
_REMEMBERED_CALLS = 32

_SPLIT_TYPES = {"train": "train", "dev": "validation", "validation": "validation"}
_REASONS = {"TOOL_UNKNOWN": "not_found", "EPISODE_FINISHED": "episode_finished"}
_STATUSES = {"SESSION_UNKNOWN": 410, "SESSIONS_EXHAUSTED": 503, "JSON_MALFORMED": 422}


def application(episodes: EpisodeServer, pool: Executor) -> Starlette:
    server = _Server(episodes, pool)
    name = episodes.environment.name

    def fixed(value: object) -> Handler:
        async def answer(request: Request) -> object:
            return value

        return answer

    tools = [
        {"name": key, "description": tool.description, "input_schema": tool.schema()}
        for key, tool in episodes.tools.items()
    ]
    splits = [{"name": key, "type": _SPLIT_TYPES.get(key, "test")} for key in episodes.splits]
    named: dict[str, tuple[str, Handler]] = {
        "call": ("POST", server.call),
        "prompt": ("GET", server.prompt),
        "tools": ("GET", fixed({"tools": tools})),
        "task_tools": ("GET", fixed({"tools": tools})),
        "splits": ("GET", fixed(splits)),
        **dict.fromkeys(("tasks", "num_tasks", "task", "task_range"), ("POST", server.listing)),
    }
    bare: dict[str, tuple[str, Handler]] = {
        **named,
        "ping": ("POST", server.ping),
        "create_session": ("POST", server.create_session),
        "create": ("POST", server.create),
        **dict.fromkeys(("delete", "delete_session"), ("POST", server.delete)),
        "health": ("GET", fixed({"status": "ok"})),
        "list_environments": ("GET", fixed([name])),
        "version": ("GET", fixed({"version": __version__, "build_sha": None})),
    }

    def route(path: str, method: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                if request.path_params.get("env", name) != name:
                    raise HTTPException(404, "no such environment")
                answer = await handler(request)
            except Refusal as refusal:
                status = 503 if isinstance(refusal, Disturbed) else _STATUSES.get(refusal.code, 400)
                wait = {"Retry-After": "2"} if status == 503 else None
                return JSONResponse({"detail": f"{refusal}; {refusal.hint}"}, status, wait)
            except ClientDisconnect:
                return Response(status_code=400)
            return answer if isinstance(answer, Response) else JSONResponse(answer)

        return Route(path, endpoint, methods=[method])

    def as_detail(request: Request, failure: Any) -> Response:
        return JSONResponse({"detail": failure.detail}, failure.status_code)

    # One client calls bare paths, and the other puts the environment's name first.
    routes = [route(f"/{path}", *rest) for path, rest in bare.items()]
    routes[1:1] = [route(f"/{{env}}/{path}", *rest) for path, rest in named.items()]
    return Starlette(routes=routes, exception_handlers={HTTPException: as_detail})


class _Server:
    def __init__(self, episodes: EpisodeServer, pool: Executor) -> None:
        self._episodes = episodes
        self._pool = pool
        self._secret = os.urandom(32)
        self._opening: dict[str, asyncio.Future[ServedEpisode]] = {}

    async def create_session(self, request: Request) -> Response:
        # Clients ask for one around every listing, so it is signed and not remembered.
        nonce = os.urandom(16).hex()
        return _Events(nonce + self._signature(nonce), lambda: "")

    async def create(self, request: Request) -> Document:
        sid, body = _sid(request), await _body(request)
        if not hmac.compare_digest(sid[32:].encode(), self._signature(sid[:32]).encode()):
            raise HTTPException(404, "this server did not make that session id")
        if body.get("env_name") not in (None, self._episodes.environment.name):
            raise HTTPException(404, "no such environment")
        # Of a task that a client sends, only its name is believed.
        spec = body.get("task_spec") or self._at(body)
        task_id = self._episodes.task_named(
            isinstance(spec, dict) and spec.get("task_id", spec.get("name"))
        )
        try:
            served = self._episodes.find(sid)
        except Refusal:
            if sid not in self._opening:
                opening = asyncio.wrap_future(self._pool.submit(self._episodes.open, task_id, sid))
                opening.add_done_callback(lambda _: self._opening.pop(sid))
                self._opening[sid] = opening
            served = await asyncio.shield(self._opening[sid])
        if served.task_id != task_id:
            raise HTTPException(400, "this session has another task already")
        return {"sid": sid}

    async def ping(self, request: Request) -> Document:
        if _sid(request) not in self._opening:
            self._episodes.find(_sid(request))
        return {"status": "ok"}

    async def delete(self, request: Request) -> Document:
        closing = asyncio.wrap_future(self._pool.submit(self._episodes.close, _sid(request)))
        # A call that is still running holds the episode, and the client need not wait for it.
        await asyncio.wait([closing], timeout=1)
        return {"sid": _sid(request)}

    async def prompt(self, request: Request) -> list[Document]:
        return [_block(self._episodes.find(_sid(request)).briefing.text)]

    async def listing(self, request: Request) -> Document:
        body, wanted = await _body(request), request.scope["path"].rpartition("/")[2]
        named = {"env_name": self._episodes.environment.name}
        if wanted == "task":
            return {"task": self._at(body), **named}
        tasks, ends = self._split(body), (body.get("start"), body.get("stop"))
        if wanted == "num_tasks":
            return {"num_tasks": len(tasks)}
        if not all(end is None or isinstance(end, int) for end in ends):
            raise HTTPException(422, "`start` and `stop` must be integers")
        return {"tasks": [self._episodes.tasks[task] for task in tasks[slice(*ends)]], **named}

    async def call(self, request: Request) -> Response:
        served, body = self._episodes.find(_sid(request)), await _body(request)
        calls, name, arguments = served.memory, body.get("name"), body.get("input")
        if earlier := body.get("task_id"):
            # A stream was cut, and this asks for the same call's result again.
            return _Events(str(earlier)[:64], lambda: calls.get(str(earlier)))
        call_id = os.urandom(8).hex()

        def begin() -> str | asyncio.Future[str]:
            result: str | asyncio.Future[str]
            if served.is_quick(name):
                calls[call_id] = result = _result(served, name, arguments)
            else:
                running = self._pool.submit(_result, served, name, arguments)
                calls[call_id] = result = asyncio.wrap_future(running)
            if len(calls) > _REMEMBERED_CALLS:
                del calls[next(iter(calls))]
            return result

        # A client that has gone without the id will send the call again as a new one.
        return (
            Response(status_code=400)
            if await request.is_disconnected()
            else _Events(call_id, begin)
        )

    def _signature(self, nonce: str) -> str:
        return hmac.digest(self._secret, nonce.encode(), "sha256")[:16].hex()

    def _split(self, body: Document) -> list[str]:
        split = body.get("split")
        if not isinstance(split, str) or split not in self._episodes.splits:
            raise HTTPException(400, f"`split` must be one of {', '.join(self._episodes.splits)}")
        return self._episodes.splits[split]

    def _at(self, body: Document) -> Document:
        tasks, index = self._split(body), body.get("index")
        if not isinstance(index, int) or not -len(tasks) <= index < len(tasks):
            raise HTTPException(400, f"`index` must be below {len(tasks)}")
        return self._episodes.tasks[tasks[index]]


class _Events(Response):
    """Sends an id, only then begins the work, and sends its result. The work outlives a cut."""

    def __init__(self, task_id: str, begin: Callable[[], str | asyncio.Future[str] | None]) -> None:
        self._task_id = "".join(filter(str.isalnum, task_id))
        self._begin = begin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def emit(text: str, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await emit(f"event: task_id\ndata: {self._task_id}\n\n")
        result = self._begin()
        while isinstance(result, asyncio.Future):
            await asyncio.wait([result], timeout=_KEEP_ALIVE_SECONDS)
            if result.done():
                result = result.result()
            else:
                await emit(": working\n\n")
        if result is None:
            await emit("event: error\ndata: no such call in this session\n\n", more=False)
            return
        *chunks, last = [result[at : at + _CHUNK] for at in range(0, len(result) or 1, _CHUNK)]
        events = "".join(f"event: chunk\ndata: {chunk}\n\n" for chunk in chunks)
        await emit(f"{events}event: end\ndata: {last}\n\n", more=False)


def _result(served: ServedEpisode, name: object, arguments: object) -> str:
    answer: Document
    try:
        reply = served.call(name, {} if arguments is None else arguments)
        # The text is in the block already, and may be megabytes.
        metadata = {key: value for key, value in reply.data.items() if key != "output"}
        output = {"blocks": [_block(reply.text)], "metadata": metadata}
        answer = {
            "ok": True,
            "output": {**output, "reward": reply.reward, "finished": reply.finished},
        }
    except Refusal as refusal:
        reason = _REASONS.get(refusal.code, "input_validation")
        answer = {"ok": False, "error": f"{refusal}; {refusal.hint}", "reason": reason}
    # Clients strip each chunk's leading spaces, so none is sent as such.
    return json.dumps(answer, separators=(",", ":")).replace(" ", "\\u0020")


def _block(text: str) -> Document:
    return {"type": "text", "text": text, "detail": None}


def _sid(request: Request) -> str:
    if sid := request.headers.get("x-session-id"):
        return sid
    raise HTTPException(400, "X-Session-ID is missing")


async def _body(request: Request) -> Document:
    body = b""
    async with contextlib.aclosing(request.stream()) as pieces:
        async for piece in pieces:
            body += piece
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"a body may have {MAX_BODY_BYTES} bytes")
    return parse(body, "the body") if body.strip() else {}
