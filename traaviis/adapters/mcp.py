"""The Model Context Protocol. It has no sessions, so `start` returns a handle that tools take."""

import asyncio
import urllib.parse
from concurrent.futures import Executor
from typing import Any

import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.exceptions import MCPError
from starlette.types import ASGIApp

from traaviis import __version__
from traaviis.objects.canonical import Document, pretty
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.runs.serving import EpisodeServer
from traaviis.substrates.tools import Parameter, Reply, Tool

_HANDLE = Parameter("The handle that `start` returned.")
_OWN_TOOLS = {
    "list_tasks": Tool("List the tasks, with their objectives."),
    "start": Tool(
        "Start an episode of a task. It returns the handle that the other tools take.",
        {"task": Parameter("The task's name or id.")},
    ),
}
_TASKS = "trvs://tasks"


def serve_stdio(episodes: EpisodeServer, pool: Executor) -> None:
    async def serve() -> None:
        server = _server(episodes, pool)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    asyncio.run(serve())


def application(episodes: EpisodeServer, pool: Executor) -> ASGIApp:
    # Our own guard checks Host and Origin, for every adapter alike.
    unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    return _server(episodes, pool).streamable_http_app(
        stateless_http=True, transport_security=unchecked
    )


def _server(episodes: EpisodeServer, pool: Executor) -> Server[Any]:
    tools = _OWN_TOOLS | {
        name: tool._replace(parameters={"episode": _HANDLE, **tool.parameters})
        for name, tool in episodes.tools.items()
    }
    places = {
        f"{_TASKS}/{urllib.parse.quote(task['name'])}": task for task in episodes.tasks.values()
    }
    started: dict[tuple[str, str], Reply] = {}

    def start(task: str, call_id: str | None) -> Reply:
        if reply := started.get((task, call_id or "")):
            return reply
        served = episodes.open(episodes.task_named(task))
        text = f"Episode handle: {served.handle}\n\n{served.briefing.text}"
        reply = Reply(text, {"episode": served.handle, **served.briefing.data})
        if call_id:
            started[task, call_id] = reply
            if len(started) > episodes.max_sessions:
                del started[next(iter(started))]
        return reply

    def use(name: str, arguments: Document) -> Reply:
        if name not in _OWN_TOOLS:
            return episodes.find(arguments.pop("episode", None)).call(name, arguments)
        given = _OWN_TOOLS[name].check(arguments)
        if name == "start":
            return start(given["task"], given.get("call_id"))
        listing = {"tasks": list(episodes.tasks.values())}
        return Reply(pretty(listing).decode(), listing)

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        listed = [
            types.Tool(name=name, description=tool.description, input_schema=tool.schema())
            for name, tool in tools.items()
        ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if params.name not in tools:
                raise UsageFault("TOOL_UNKNOWN", "there is no such tool", f"use {', '.join(tools)}")
            running = pool.submit(use, params.name, dict(params.arguments or {}))
            reply = await asyncio.shield(asyncio.wrap_future(running))
        except Refusal as refusal:
            said = types.TextContent(text=f"{refusal}; {refusal.hint}")
            return types.CallToolResult(content=[said], is_error=True)
        data = {**reply.data, "finished": reply.finished, "reward": reply.reward}
        return types.CallToolResult(
            content=[types.TextContent(text=reply.text)], structured_content=data
        )

    async def list_resources(context: Any, params: Any) -> types.ListResourcesResult:
        names = {_TASKS: "tasks", **{uri: task["name"] for uri, task in places.items()}}
        listed = [
            types.Resource(uri=uri, name=names[uri], mime_type="application/json") for uri in names
        ]
        return types.ListResourcesResult(resources=listed)

    async def read_resource(
        context: Any, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        found = list(places.values()) if params.uri == _TASKS else places.get(params.uri)
        if found is None:
            raise MCPError(types.INVALID_PARAMS, "there is no such resource")
        text = pretty(found).decode()
        content = types.TextResourceContents(
            uri=params.uri, mime_type="application/json", text=text
        )
        return types.ReadResourceResult(contents=[content])

    async def list_prompts(context: Any, params: Any) -> types.ListPromptsResult:
        task = types.PromptArgument(name="task", description="Its name or id.", required=True)
        solve = types.Prompt(name="solve", description="Work on one task.", arguments=[task])
        return types.ListPromptsResult(prompts=[solve])

    async def get_prompt(
        context: Any, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        try:
            named = (params.arguments or {}).get("task") if params.name == "solve" else None
            task = episodes.tasks[episodes.task_named(named)]
        except Refusal as refusal:
            raise MCPError(types.INVALID_PARAMS, f"use the prompt `solve`: {refusal}") from refusal
        last = next(name for name, tool in episodes.tools.items() if tool.ends_episode)
        how = f"Call `start` with the task {task['name']!r}, and end with `{last}`."
        text = f"{task['objective']}\n\n{how}"
        message = types.PromptMessage(role="user", content=types.TextContent(text=text))
        return types.GetPromptResult(messages=[message])

    return Server(
        episodes.environment.name,
        version=__version__,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_read_resource=read_resource,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
    )
