"""The callbacks of a guarded function tool.

The SDK can pause a run only from a tool's needs_approval callback. A guarded tool therefore sends its call to writ in that callback,
after it has run the tool's input guardrails, and its on_invoke_tool only returns the outcome.
"""

import copy
from typing import Any

from agents import (
    FunctionTool,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
    UserError,
)
from agents.tool_context import ToolContext

from writ._conversation import append_marker, execute_call, read_seen
from writ.openai_agents._scope import Call, get_scope, resolve_value


class ToolGuard:
    """Replaces the callbacks of a tool in place, so that no reference to it, such as one in a RunState, can bypass writ."""

    def __init__(self, tool: FunctionTool) -> None:
        self.original = copy.copy(tool)
        tool.on_invoke_tool = self._read_outcome
        tool.needs_approval = self._send_call
        tool.tool_input_guardrails = [self._wrap_input_guardrail(*item) for item in enumerate(tool.tool_input_guardrails or [])]
        tool.tool_output_guardrails = [_wrap_output_guardrail(guardrail) for guardrail in tool.tool_output_guardrails or []]
        tool.timeout_seconds = None

    def _get_call(self, call_id: str) -> Call:
        if call := get_scope().calls_by_key.get((self.original.name, call_id)):
            return call
        raise UserError(f"tool {self.original.name} was called by an agent that is not guarded: call guard_agent(agent)")

    async def _send_call(self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        """Sends the call to writ, and reports whether the run must pause."""
        call, name = self._get_call(call_id), self.original.name
        approval_status = context.get_approval_status(name, call_id)
        if approval_status is False:
            return True  # The SDK reports the rejection.
        if call.outcome is None:
            if not call.is_recorded:
                setting = self.original.needs_approval
                if not approval_status and await resolve_value(setting(context, args, call_id) if callable(setting) else setting):
                    return True
                if not await self._check_guardrails(context, call):
                    return False
            call.outcome = await execute_call(get_scope().client, call.intent)
        is_paused = bool(call.outcome.list_paused())
        if is_paused and approval_status:
            # The SDK pauses only for a call without a decision.
            record = context._approvals[name]
            record.approved = [other_id for other_id in record.approved if other_id != call_id] if isinstance(record.approved, list) else []
        return is_paused

    async def _check_guardrails(self, context: RunContextWrapper[Any], call: Call) -> bool:
        tool_context = ToolContext.from_agent_context(context, call.request.call_id, call.request, call.agent)
        call.guardrail_outputs = []
        for guardrail in self.original.tool_input_guardrails or []:
            call.guardrail_outputs.append(await guardrail.run(ToolInputGuardrailData(tool_context, call.agent)))
            if call.guardrail_outputs[-1].behavior["type"] != "allow":
                return False
        return True

    def _wrap_input_guardrail(self, index: int, guardrail: ToolInputGuardrail[Any]) -> ToolInputGuardrail[Any]:
        """Returns a guardrail that repeats the verdict of _check_guardrails. A second evaluation could contradict it."""

        def repeat_verdict(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
            outputs = self._get_call(data.context.tool_call_id).guardrail_outputs
            return outputs[index] if index < len(outputs) else ToolGuardrailFunctionOutput.allow()

        return ToolInputGuardrail(repeat_verdict, guardrail.get_name())

    async def _read_outcome(self, context: ToolContext[Any], arguments: str) -> str:
        if outcome := self._get_call(context.tool_call_id).outcome:
            return outcome.format_text()
        raise UserError(f"tool {self.original.name} has no outcome, because its needs_approval was replaced after guard_agent")


def _wrap_output_guardrail(guardrail: ToolOutputGuardrail[Any]) -> ToolOutputGuardrail[Any]:
    """Returns a guardrail that keeps the operation IDs in an output that it replaces, so that the effect counts as seen."""

    async def check_output(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        verdict = await guardrail.run(data)
        if verdict.behavior["type"] != "reject_content":
            return verdict
        message = append_marker(verdict.behavior["message"], read_seen([data.output]))
        return ToolGuardrailFunctionOutput.reject_content(message, verdict.output_info)

    return ToolOutputGuardrail(check_output, guardrail.get_name())


def find_guard(tool: object) -> ToolGuard | None:
    guard = getattr(tool.on_invoke_tool, "__self__", None) if isinstance(tool, FunctionTool) else None
    return guard if isinstance(guard, ToolGuard) else None
