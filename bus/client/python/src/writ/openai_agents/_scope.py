"""The model turns and calls of one invocation of GuardedRunner, read from the conversation."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from agents import (
    Agent,
    AgentHooks,
    InputGuardrail,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    TResponseInputItem,
    UserError,
)
from agents.run_config import ToolErrorFormatterArgs
from openai.types.responses import ResponseFunctionToolCall

from writ._async_client import AsyncClient
from writ._conversation import Outcome, build_refusal_outcome, compute_id, read_seen
from writ._json import decode_json, encode_json
from writ.types import Intent


@dataclasses.dataclass
class Call:
    """One function call of the model."""

    agent: Agent[Any]
    request: ResponseFunctionToolCall
    intent: Intent
    # Whether writ has an operation with the call's key, which implies that the call has passed its guardrails.
    is_recorded: bool = False
    is_rejected: bool = False
    guardrail_outputs: list[ToolGuardrailFunctionOutput] = dataclasses.field(default_factory=list)
    outcome: Outcome | None = None


_current_scope: ContextVar["RunScope"] = ContextVar("writ_run_scope")


class RunScope:
    """The calls of one invocation of GuardedRunner. Everything in it is derived from the conversation."""

    def __init__(self, client: AsyncClient, run_name: str, run_config: RunConfig) -> None:
        self.client = client
        self.run_name = run_name
        self.calls_by_key: dict[tuple[str, str], Call] = {}
        # An agent that is used as a tool has its own context, which is not hashable. The reference keeps its ID unique.
        self._conversations_by_context_id: dict[int, tuple[RunContextWrapper[Any], dict[str, object]]] = {}
        self._format_error = run_config.tool_error_formatter
        self.run_config = dataclasses.replace(
            run_config,
            input_guardrails=disable_parallel_run(run_config.input_guardrails or []),
            tool_error_formatter=self._format_rejection,
        )

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        token = _current_scope.set(self)
        try:
            yield
        finally:
            _current_scope.reset(token)

    def get_tool_outputs(self, context: RunContextWrapper[Any]) -> dict[str, object]:
        """Returns the tool outputs that the model of context has read, by call ID."""
        return self._conversations_by_context_id.setdefault(id(context), (context, {}))[1]

    def add_turn(self, agent: Agent[Any], output_items: Sequence[object], tool_outputs: dict[str, object]) -> None:
        """Adds the function calls among the output_items of one model response."""
        requests = [item for item in output_items if isinstance(item, ResponseFunctionToolCall)]
        identities = [(request.call_id, request.name, request.arguments) for request in requests]
        turn, seen = compute_id(self.run_name, identities), read_seen(tool_outputs.values())
        for request, identity in zip(requests, identities, strict=True):
            # The SDK keeps one output for each call ID, and does not resume a call whose ID has an output.
            if request.call_id in tool_outputs:
                raise UserError(f"the model reused the call ID {request.call_id!r}, expected IDs that are unique in the conversation")
            key = compute_id(self.run_name, identity)
            intent: Intent = {"tool": request.name, "run": self.run_name, "turn": turn, "seen": seen, "key": key}
            call = self.calls_by_key[request.name, request.call_id] = Call(agent, request, intent)
            try:
                intent["args"] = decode_json(request.arguments or "{}")
                encode_json(intent).encode()
            except ValueError as error:
                call.outcome = build_refusal_outcome(request.name, f"the arguments are not valid JSON: {error}")

    async def _format_rejection(self, args: ToolErrorFormatterArgs[Any]) -> str:
        message = (await resolve_value(self._format_error(args)) if self._format_error else None) or args.default_message
        call = self.calls_by_key.get((args.tool_name, args.call_id))
        return f"{message}\nThe state of the call: {call.outcome.format_text()}" if call and call.outcome else message


def get_scope() -> RunScope:
    if scope := _current_scope.get(None):
        return scope
    raise UserError("a guarded agent was run by agents.Runner, expected writ.openai_agents.GuardedRunner")


class ConversationHooks(AgentHooks[Any]):
    """Records what the model reads and requests, and forwards every event to the agent's own hooks."""

    def __init__(self, own_hooks: AgentHooks[Any] | None) -> None:
        self._own_hooks = own_hooks or AgentHooks()
        for name in dir(AgentHooks):
            if name.startswith("on_") and name not in vars(ConversationHooks):
                setattr(self, name, getattr(self._own_hooks, name))

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[TResponseInputItem]
    ) -> None:
        # The outputs accumulate, because input_items has only the new items if the provider stores the conversation.
        get_scope().get_tool_outputs(context).update(index_tool_outputs(input_items))
        await self._own_hooks.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        await self._own_hooks.on_llm_end(context, agent, response)
        scope = get_scope()
        scope.add_turn(agent, response.output, scope.get_tool_outputs(context))


def disable_parallel_run(guardrails: list[InputGuardrail[Any]]) -> list[InputGuardrail[Any]]:
    """Returns guardrails that finish before the model is called. A parallel one could trip after an effect has started."""
    return [dataclasses.replace(guardrail, run_in_parallel=False) for guardrail in guardrails]


def index_tool_outputs(items: Iterable[Any]) -> dict[str, object]:
    return {item["call_id"]: item["output"] for item in items if isinstance(item, dict) and item.get("type") == "function_call_output"}


async def resolve_value(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
