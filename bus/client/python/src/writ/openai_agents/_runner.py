"""Starts and resumes the runs of guarded agents."""

from typing import Any

from agents import Agent, ItemHelpers, RunConfig, Runner, RunResult, RunResultStreaming, RunState, TResponseInputItem
from openai.types.responses import ResponseFunctionToolCall

from writ._async_client import AsyncClient
from writ._client import Client, get_async_client
from writ._conversation import cancel_call
from writ._loops import run_blocking
from writ.openai_agents._agent import check_guarded
from writ.openai_agents._scope import RunScope, index_tool_outputs
from writ.openai_agents._tool_guard import find_guard
from writ.types import Operation

type RunInput = str | list[TResponseInputItem] | RunState[Any]


class GuardedRunner:
    """Runs guarded agents like agents.Runner, with the token of client. run names the conversation, and must survive a restart.

    A call that awaits approval, or whose outcome is unknown, ends the run with an interruption. Pass its RunState to resume: writ is
    asked again. RunState.reject cancels the call in writ. RunState.approve does not approve it in writ.
    """

    def __init__(self, client: Client | AsyncClient, *, run: str) -> None:
        if not run:
            raise ValueError(f"run is {run!r}, expected a conversation ID that is the same after a restart")
        self._client = get_async_client(client)
        self._run_name = run
        self._scope: RunScope | None = None

    @property
    def paused_operations(self) -> list[Operation]:
        """The operations for which the latest run paused."""
        calls = self._scope.calls_by_key.values() if self._scope else []
        return [operation for call in calls if call.outcome and not call.is_rejected for operation in call.outcome.list_paused()]

    async def run(self, agent: Agent[Any], input: RunInput, *, run_config: RunConfig | None = None, **options: Any) -> RunResult:
        """Like Runner.run."""
        scope = await self._create_scope(agent, input, run_config)
        with scope.activate():
            return await Runner.run(agent, input, run_config=scope.run_config, **options)

    def run_sync(self, agent: Agent[Any], input: RunInput, *, run_config: RunConfig | None = None, **options: Any) -> RunResult:
        """Like Runner.run_sync."""
        scope = run_blocking(self._create_scope(agent, input, run_config))
        with scope.activate():
            return Runner.run_sync(agent, input, run_config=scope.run_config, **options)

    async def run_streamed(
        self,
        agent: Agent[Any],
        input: RunInput,
        *,
        run_config: RunConfig | None = None,
        **options: Any,
    ) -> RunResultStreaming:
        """Like Runner.run_streamed, but it must be awaited."""
        scope = await self._create_scope(agent, input, run_config)
        with scope.activate():
            return Runner.run_streamed(agent, input, run_config=scope.run_config, **options)

    async def _create_scope(self, agent: Agent[Any], run_input: RunInput, run_config: RunConfig | None) -> RunScope:
        check_guarded(agent)
        scope = self._scope = RunScope(self._client, self._run_name, run_config or RunConfig())
        if isinstance(run_input, RunState):
            await _resume_calls(scope, run_input)
        return scope


async def _resume_calls(scope: RunScope, state: RunState[Any]) -> None:
    """Restores the interrupted calls of state, cancels the rejected ones in writ, and lets the SDK resume those that writ paused."""
    items = [*ItemHelpers.input_to_new_input_list(state._original_input), *(item.raw_item for item in state._generated_items)]
    last_output = state._model_responses[-1].output if state._model_responses else []
    last_call_ids = {item.call_id for item in last_output if isinstance(item, ResponseFunctionToolCall)}
    tool_outputs = {call_id: output for call_id, output in index_tool_outputs(items).items() if call_id not in last_call_ids}
    for interruption in state.get_interruptions():
        check_guarded(interruption.agent)
        tool = next((tool for tool in interruption.agent.tools if tool.name == interruption.name), None)
        if state._context is None or not (guard := find_guard(tool)):
            continue
        request = ResponseFunctionToolCall.model_validate(interruption.raw_item)
        if request.call_id in last_call_ids:
            if (request.name, request.call_id) not in scope.calls_by_key:
                scope.add_turn(interruption.agent, last_output, tool_outputs)
        else:  # The call is from an agent that is used as a tool.
            scope.add_turn(interruption.agent, [request], {})
        call = scope.calls_by_key[request.name, request.call_id]
        call.is_recorded = await scope.client.find_operation(call.intent["key"]) is not None
        if state._context.get_approval_status(request.name, request.call_id) is False:
            call.is_rejected = True
            call.outcome = call.outcome or await cancel_call(scope.client, call.intent)
        elif call.is_recorded or guard.original.needs_approval is False:
            state.approve(interruption)
