"""The adapter for LangGraph. Its tools work in ToolNode and in LangChain's create_agent, with invoke and ainvoke."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import pydantic
from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import tool as convert_to_tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.prebuilt import ToolRuntime
from langgraph.types import interrupt

from writ._async_client import AsyncClient
from writ._client import Client, get_async_client
from writ._conversation import (
    cancel_operation,
    compute_id,
    execute_call,
    find_rejected_blocker,
    get_input_schema,
    read_seen,
    refresh_outcome,
)
from writ._loops import call_function, run_blocking
from writ._tool import Tool, get_current_job
from writ.types import Intent
from writ.types import Tool as ToolInfo

__all__ = ["ClientSource", "create_worker_tools", "guard_tools"]

type ClientSource = Client | AsyncClient | Callable[[ToolRuntime[Any, Any]], Client | AsyncClient]

_RUNTIME_PARAMETER = "writ_runtime"


def create_worker_tools(tools: Iterable[BaseTool | Callable[..., Any]], *, read_only: Collection[str] = ()) -> list[Tool]:
    """Returns tools in the form that start_worker takes. Each is an effect, unless its name is in read_only."""
    return [_create_worker_tool(_convert_tool(tool), read_only) for tool in tools]


def guard_tools(
    tools: Iterable[BaseTool | Callable[..., Any] | ToolInfo], client: ClientSource, *, messages_key: str = "messages"
) -> list[BaseTool]:
    """Returns tools with the same names and schemas that send their calls to writ.

    tools may include items of Client.list_tools. client may be a function of the ToolRuntime, for a token per user. The run is the
    thread_id, and messages_key names the conversation in the graph's state.

    A call that awaits approval, or whose outcome is unknown, interrupts the graph with {"type": "writ", "operations": [...]}.
    Resume with True to check again, or with {"reject": ID} or {"reject": [IDs]} to cancel operations.
    """
    guarded_tools: list[BaseTool] = []
    for tool in tools:
        if isinstance(tool, dict):
            fields: dict[str, Any] = {
                "name": tool["name"],
                "description": tool.get("description", ""),
                "args_schema": get_input_schema(tool),
            }
        else:
            original = _convert_tool(tool)
            fields = {name: getattr(original, name) for name in ("name", "description", "return_direct", "tags", "metadata", "extras")}
            fields["args_schema"] = _build_input_schema(original)
        guarded_tools.append(_GuardedTool(**fields, client_source=client, messages_key=messages_key))
    return guarded_tools


def _convert_tool(tool: BaseTool | Callable[..., Any]) -> BaseTool:
    return tool if isinstance(tool, BaseTool) else convert_to_tool(tool)


def _build_input_schema(tool: BaseTool) -> dict[str, Any]:
    return dict(convert_to_openai_function(tool)["parameters"])


def _create_worker_tool(tool: BaseTool, read_only: Collection[str]) -> Tool:
    if isinstance(tool, _GuardedTool):
        raise TypeError(f"tool {tool.name} is a result of guard_tools, expected the original tool")
    if injected_names := sorted(tool._injected_args_keys - {"tool_call_id"}):
        raise TypeError(
            f"tool {tool.name} has the injected parameters {injected_names}, which a worker cannot supply because it runs outside the "
            "graph; use writ.get_current_job() for the caller's identity"
        )

    def build_call(args: dict[str, Any]) -> dict[str, Any]:
        return {"type": "tool_call", "id": get_current_job()["operation"], "name": tool.name, "args": args}

    def read_content(message: object) -> object:
        if not isinstance(message, ToolMessage):
            return message
        if message.status == "error":
            raise RuntimeError(message.content)
        return message.content

    def invoke(args: dict[str, Any]) -> object:
        return read_content(tool.invoke(build_call(args)))

    async def invoke_async(args: dict[str, Any]) -> object:
        return read_content(await tool.ainvoke(build_call(args)))

    is_sync = isinstance(tool, StructuredTool) and tool.coroutine is None
    return Tool(
        name=tool.name,
        description=tool.description,
        input_schema=_build_input_schema(tool),
        invoke=invoke if is_sync else invoke_async,
        read_only=tool.name in read_only,
    )


def _parse_rejection(resume_value: object) -> list[str]:
    """Returns the IDs of the operations that resume_value rejects."""
    rejection = resume_value.get("reject", []) if isinstance(resume_value, Mapping) else []
    return [rejection] if isinstance(rejection, str) else list(rejection)


def _list_rejected_ids(runtime: ToolRuntime[Any, Any]) -> list[str]:
    """Returns the IDs that the task's resume values reject. It reads LangGraph's scratchpad, because interrupt would consume them."""
    scratchpad = runtime.config.get("configurable", {}).get("__pregel_scratchpad")
    resume_values = [*scratchpad.resume, scratchpad.get_null_resume(False)] if scratchpad else []
    return [operation_id for value in resume_values for operation_id in _parse_rejection(value)]


class _InjectedInput(pydantic.BaseModel, arbitrary_types_allowed=True):
    writ_runtime: ToolRuntime[Any, Any]


class _GuardedTool(BaseTool):
    """A tool that sends its calls to writ. Its args_schema is a JSON Schema, so the arguments reach writ unconverted."""

    client_source: Any = pydantic.Field(exclude=True, repr=False)
    messages_key: str

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[pydantic.BaseModel]:
        """Returns the schema from which ToolNode learns to inject the runtime."""
        return _InjectedInput

    @cached_property
    def _injected_args_keys(self) -> frozenset[str]:
        return frozenset({_RUNTIME_PARAMETER})  # Keeps the graph's state out of callbacks and traces.

    def _run(self, /, **args: Any) -> ToolMessage:
        return run_blocking(self._arun(**args))

    async def _arun(self, /, **args: Any) -> ToolMessage:
        runtime = args.pop(_RUNTIME_PARAMETER, None)
        if not isinstance(runtime, ToolRuntime):
            raise TypeError(f"tool {self.name} was called without a ToolRuntime, expected a call by ToolNode or create_agent")
        intent = self._build_intent(runtime, args)
        source = self.client_source
        client = get_async_client(await call_function(source, runtime) if callable(source) else source)
        outcome = await find_rejected_blocker(client, intent, _list_rejected_ids(runtime)) or await execute_call(client, intent)
        rejected_ids: set[str] = set()
        while paused := [operation for operation in outcome.list_paused() if operation["id"] not in rejected_ids]:
            # Parallel calls of one ToolNode share its resume values, so a rejection names operations, and any call applies it.
            response = interrupt({"type": "writ", "tool": self.name, "args": args, "operations": paused})
            for operation_id in _parse_rejection(response):
                await cancel_operation(client, operation_id)
                rejected_ids.add(operation_id)
            outcome = await refresh_outcome(client, outcome)
        status = "success" if outcome.is_success() else "error"
        return ToolMessage(outcome.format_text(), tool_call_id=runtime.tool_call_id, name=self.name, status=status)

    def _build_intent(self, runtime: ToolRuntime[Any, Any], args: dict[str, Any]) -> Intent:
        thread_id = runtime.config.get("configurable", {}).get("thread_id")
        if thread_id is None:
            raise ValueError('config["configurable"]["thread_id"] is not set, expected a conversation ID that is the same after a restart')
        state = runtime.state
        if not isinstance(state, list):
            state = state[self.messages_key] if isinstance(state, Mapping) else getattr(state, self.messages_key)
        messages = convert_to_messages(state)
        for message_index, message in reversed(list(enumerate(messages))):
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            if runtime.tool_call_id in (call["id"] for call in calls):
                seen = read_seen(earlier.content for earlier in messages[:message_index] if isinstance(earlier, ToolMessage))
                # Some providers number the calls of each response from 0, so the call IDs alone do not identify a turn.
                turn = compute_id(str(thread_id), seen, [(call["id"], call["name"], call["args"]) for call in calls])
                key = compute_id(turn, runtime.tool_call_id)
                return {"tool": self.name, "args": args, "run": str(thread_id), "turn": turn, "seen": seen, "key": key}
        raise ValueError(f"state[{self.messages_key!r}] has no AIMessage with the tool call {runtime.tool_call_id!r}")
