"""What the adapters share: the identity of a model's tool call, its progress in writ, and the text that the model reads.

Each tool output ends with a line that lists the operations whose outcomes it shows. A later call reads `seen` from those lines, so
it depends on the conversation alone.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from writ._async_client import RUNNING_STATES, AsyncClient
from writ._errors import RefusalError
from writ._json import encode_json
from writ.types import Intent, Operation
from writ.types import Tool as ToolInfo

# A run pauses while one of its operations is in these states, because only a person can end them.
_PAUSED_STATES = frozenset({"awaiting_approval", "outcome_unknown"})
_ACTIVE_STATES = RUNNING_STATES - _PAUSED_STATES
_MAX_SEEN_COUNT = 10_000
_MARKER_PATTERN = re.compile(r"\[writ operations: ([0-9a-z]{1,64}(?: [0-9a-z]{1,64})*)\]")


def compute_id(*parts: object) -> str:
    """Returns a fixed-length ID of parts."""
    return hashlib.sha256(encode_json(parts).encode(errors="backslashreplace")).hexdigest()[:32]


def read_seen(tool_outputs: Iterable[object]) -> list[str]:
    """Returns the IDs of the operations that tool_outputs show, in order. An output is text or a list of content blocks."""
    operation_ids: dict[str, None] = {}
    for output in tool_outputs:
        for block in output if isinstance(output, list) else [output]:
            text = block.get("text") if isinstance(block, dict) else block
            if isinstance(text, str) and (match := _MARKER_PATTERN.fullmatch(text.rpartition("\n")[2])):
                operation_ids |= dict.fromkeys(match[1].split())
    return list(operation_ids)[-_MAX_SEEN_COUNT:]


def append_marker(text: str, operation_ids: list[str]) -> str:
    """Returns text with the line that read_seen parses."""
    return f"{text}\n[writ operations: {' '.join(operation_ids)}]" if operation_ids else text


def get_input_schema(tool: ToolInfo) -> dict[str, Any]:
    """Returns the JSON Schema of a writ tool's arguments. Model providers require the member properties."""
    return {"properties": {}, **tool["definition"]["inputSchema"]}


@dataclass
class Outcome:
    """The current result of one tool call of a model."""

    # The call's operation, followed by its successor if an approver edited it.
    operations: list[Operation]
    # The effects that blocked the call, in their current states.
    unseen: list[Operation] = field(default_factory=list)

    def list_paused(self) -> list[Operation]:
        """Returns the operations for which the run must pause.

        That includes unseen effects: a model that read of a waiting refund could request a second one.
        """
        return [operation for operation in (self.operations[-1], *self.unseen) if operation["state"] in _PAUSED_STATES]

    def is_success(self) -> bool:
        """Reports whether the call's effect happened."""
        return self.operations[-1]["state"] in ("committed", "response_lost")

    def format_text(self) -> str:
        """Returns the tool output for the model."""
        lines = []
        if self.operations[0].get("replayed"):
            lines.append("This is the recorded outcome of this call or an identical earlier one. It was not run a second time.")
        lines.append(_format_operation(self.operations[-1]))
        lines += [f"Earlier call {effect['id']} of {effect['tool']}: {_format_operation(effect)}" for effect in self.unseen]
        # An unsettled effect stays unseen, so that it continues to block other calls of its tool.
        settled = [operation for operation in self.operations + self.unseen if operation["state"] not in _PAUSED_STATES]
        return append_marker("\n".join(lines), [operation["id"] for operation in settled if operation["id"]])


async def execute_call(client: AsyncClient, intent: Intent) -> Outcome:
    """Sends intent, and waits until it has an outcome or the run must pause. Repeating it with the same key is safe."""
    try:
        operation = await client.send_intent(intent)
    except RefusalError as error:
        if error.reason != "invalid_arguments":
            raise
        return build_refusal_outcome(intent["tool"], error.detail)
    return await _wait_for_outcome(client, operation)


def build_refusal_outcome(tool_name: str, detail: str) -> Outcome:
    """Returns the outcome of a call whose arguments are too malformed for an operation."""
    return Outcome([{"id": "", "tool": tool_name, "state": "not_started", "reason": "invalid_arguments", "detail": detail}])


async def cancel_call(client: AsyncClient, intent: Intent) -> Outcome | None:
    """Cancels the operations for which intent waits, without sending it. Returns their outcome, or None if there are none."""
    operation = await client.find_operation(intent["key"]) or await client.send_intent({**intent, "dry_run": True})
    operation_ids = [operation["id"]] if operation["id"] else [effect["id"] for effect in operation.get("unseen", [])]
    if not operation_ids:
        return None
    for operation_id in operation_ids:
        await cancel_operation(client, operation_id)
    return await refresh_outcome(client, Outcome([operation]))


async def find_rejected_blocker(client: AsyncClient, intent: Intent, rejected_ids: list[str]) -> Outcome | None:
    """Returns the outcome of a rejected operation that may have blocked intent and has ended without an effect, or None.

    Sending intent again would then run it, despite the rejection.
    """
    for operation_id in rejected_ids:
        blocker = await client.wait(operation_id, timeout=0)
        if blocker["state"] == "not_started" and blocker["tool"] == intent["tool"] and not await client.find_operation(intent["key"]):
            return Outcome([blocker])
    return None


async def refresh_outcome(client: AsyncClient, outcome: Outcome) -> Outcome:
    """Returns the current form of outcome. Unlike execute_call, it never has a blocked call decided again."""
    operation = outcome.operations[0]
    return await _wait_for_outcome(client, operation if "unseen" in operation else await client.get_operation(operation["id"]))


async def cancel_operation(client: AsyncClient, operation_id: str) -> None:
    """Cancels an operation or the successor that replaced it, unless it has ended."""
    while (operation := await client.wait(operation_id, timeout=0))["state"] in RUNNING_STATES:
        try:
            await client.cancel(operation["id"])
            return
        except RefusalError as error:
            if error.reason != "invalid_state" or operation["state"] == "started":
                raise


async def _wait_for_outcome(client: AsyncClient, operation: Operation) -> Outcome:
    if operation["state"] in _ACTIVE_STATES or operation["reason"] == "approval_edited":
        latest = await client.wait(operation["id"], states=_ACTIVE_STATES)
        return Outcome([latest] if latest["id"] == operation["id"] else [operation, latest])
    # The list unseen omits large results, so each effect is fetched.
    return Outcome([operation], [await client.wait(effect["id"], states=_ACTIVE_STATES) for effect in operation.get("unseen", [])])


def _format_operation(operation: Operation) -> str:
    lines: list[str] = []
    if operation["state"] != "committed" or operation["reason"]:
        status = operation["state"] + (f" ({operation['reason']})" if operation["reason"] else "")
        lines.append(f"{status}: {operation['detail']}" if "detail" in operation else status)
    lines.append(operation.get("next", ""))  # It quotes an approver's message and edited arguments.
    result = operation.get("result") or {}
    blocks = result.get("content") or []
    lines += [_format_content_block(block) for block in blocks]
    if not blocks and "structuredContent" in result:
        lines.append(encode_json(result["structuredContent"]))
    if "error" in operation:
        lines.append(f"The tool's error: {encode_json(operation['error'])}")
    if "object" in operation:
        lines.append(f"The object's current state: {encode_json(operation['object'])}")
    return "\n".join(filter(None, lines)) or operation["state"]


def _format_content_block(block: dict[str, Any]) -> str:
    if block.get("type") == "resource_link":
        return encode_json(block)
    return str(block.get("resource", block).get("text", f"[{block.get('type')} content omitted]"))
