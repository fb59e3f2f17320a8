"""Sends an agent framework's tool calls through writ, over HTTP, with the standard library.

WRIT_TOKEN=$(writ token --subject alice --actor assistant) python3 agent.py
"""

import http.client
import json
import os
import time
import urllib.error
import urllib.request
import uuid

WRIT_URL = os.environ.get("WRIT_URL", "http://127.0.0.1:7420")
RUNNING_STATES = {"pending", "awaiting_approval", "started"}


def send_request(path, body=None, max_attempts=60):
    """Returns writ's decoded response. Retrying is safe, because every effect has an idempotency key."""
    request = urllib.request.Request(
        WRIT_URL + path,
        data=body and json.dumps(body).encode(),
        headers={"Authorization": "Bearer " + os.environ["WRIT_TOKEN"], "Content-Type": "application/json"},
    )
    for _ in range(max_attempts):
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            if error.code not in (429, 503):
                raise RuntimeError(f"writ refused the request: {error.read().decode()}") from None
            time.sleep(int(error.headers.get("Retry-After", 1)))
        except (OSError, http.client.HTTPException):
            time.sleep(1)
    raise TimeoutError(f"no response from writ after {max_attempts} attempts; the call may have run, so retry only with the same key")


def format_outcome(op):
    """Returns the text that tells the model the outcome of op, and of each unseen effect that blocked it."""
    texts = [block["text"] for block in op.get("result", {}).get("content", []) if block["type"] == "text"]
    unseen_texts = [f"Earlier call {effect['id']}: {format_outcome(effect)}" for effect in op.get("unseen", [])]
    return " ".join(filter(None, [op["state"], op["reason"], op.get("detail"), op.get("next"), *texts, *unseen_texts]))


def run_turn(run, messages, calls):
    """Executes the tool calls of one model response, and appends a tool message for each to messages.

    After a crash the model issues its calls again with new IDs, so no key can identify them. writ compares
    them with the run's effects that are missing from seen, which therefore must be read from messages.
    """
    turn = str(uuid.uuid4())
    seen = [op_id for message in messages for op_id in message.get("operation_ids", [])]
    for index, call in enumerate(calls):
        intent = {"tool": call["name"], "args": call["arguments"], "run": run, "turn": turn, "seen": seen, "key": f"{turn}/{index}"}
        op = send_request("/v1/intents", intent)
        if op["state"] == "awaiting_approval":
            print("awaiting approval:", op["id"], flush=True)
        while op["state"] in RUNNING_STATES or op["reason"] == "approval_edited":
            op_id = op["successor"] if op["reason"] == "approval_edited" else op["id"]
            op = send_request(f"/v1/operations/{op_id}?wait=30s")
        operation_ids = [op["id"], *(effect["id"] for effect in op.get("unseen", []))]
        messages.append({"role": "tool", "content": format_outcome(op), "operation_ids": operation_ids})


if __name__ == "__main__":
    # Each iteration simulates a restart that has lost the conversation. The model repeats its call, and then rewords it.
    for order_id in ["1", "1", "2"]:
        conversation = []
        run_turn("chat-7", conversation, [{"name": "cancel_order", "arguments": {"order_id": order_id}}])
        print(f"order {order_id}:", conversation[-1]["content"])
