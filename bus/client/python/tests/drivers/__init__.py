"""The parts of the adapter tests that run in agent and worker processes. Each driver builds the same agent in one framework."""

import json
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from support import wait_until

import writ

# A turn of a script in which the model never responds.
HANG = "hang"


@dataclass
class AgentJob:
    """One process's attempt at a conversation."""

    url: str
    token: object
    variant: str
    directory: Path
    # Each turn is HANG or a list of (tool name, arguments).
    script: list
    # None starts the conversation. "resume" and "reject" continue the saved one.
    action: str | None = None
    guardrail: str | None = None
    hangs_when_paused: bool = False
    call_id_prefix: str = field(default_factory=lambda: uuid.uuid4().hex)

    def connect(self):
        return writ.Client(self.url, self.token)

    def list_calls(self, turn_index):
        """Returns the scripted model's calls as (ID, name, arguments), or an empty list after the last turn."""
        turn = self.script[turn_index] if turn_index < len(self.script) else []
        if turn == HANG:
            (self.directory / "model_called").touch()
            threading.Event().wait()
        (self.directory / "call_requested").touch()
        return [(f"{self.call_id_prefix}-{turn_index}-{index}", name, args) for index, (name, args) in enumerate(turn)]

    def write_report(self, *, paused=(), outputs=(), error=None):
        """Records the operations for which the run paused, or the tool outputs that the model read last."""
        (self.directory / "report.json").write_text(json.dumps({"paused": list(paused), "outputs": list(outputs), "error": error}))
        if paused and self.hangs_when_paused:
            threading.Event().wait()


def record_effect(order, effect):
    """Appends effect to the log in the directory order. It then blocks while that directory has the file hold."""
    with (Path(order) / "effects").open("a") as log:
        log.write(effect + "\n")
    wait_until(lambda: not (Path(order) / "hold").exists())


def refund(order: str, amount: int, reason: str) -> str:
    """Refund an order."""
    record_effect(order, f"refund {amount}")
    if reason == "connection reset":
        raise writ.OutcomeUnknownError(reason)
    return f"refunded {amount}"


async def purchase(order: str, item: str) -> dict:
    """Buy an item."""
    if item == "unavailable":
        raise LookupError("the item is out of stock")
    record_effect(order, f"purchase {item}")
    return {"bought": item}


def serve_tools(url, token, tools, ready_event):
    worker = writ.Client(url, token).start_worker("app", tools)
    ready_event.set()
    worker.wait()
