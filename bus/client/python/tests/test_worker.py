import asyncio
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import WAIT_TIMEOUT

import writ
from writ.testing import start_writ

CONFIG = """
upstreams:
  draining: {worker: {workload: worker}}
  timed: {worker: {workload: worker}, timeout: 4s}
  expiring: {worker: {workload: worker}}
  exiting: {worker: {workload: worker}}
  busy: {worker: {workload: worker}}
rules: [{then: allow}]
"""


@pytest.fixture(scope="module")
def own_server():
    with start_writ(CONFIG) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def caller(own_server):
    return own_server.connect_agent("alice", "assistant")


@pytest.fixture(scope="module")
def worker_token(own_server):
    return own_server.run_command("token", "--workload", "worker", "--actor", "worker")


@pytest.mark.parametrize(
    ("behaviour", "expected_state", "expected_text"),
    [
        ("none", "committed", "null"),
        ("exception", "failed", "invalid account"),
        ("unknown", "outcome_unknown", ""),
        ("exit", "outcome_unknown", ""),
        ("large", "committed", "result_withheld"),
        ("nan", "committed", "NaN"),
    ],
)
def test_function_outcome_maps_to_state(agent, behaviour, expected_state, expected_text):
    operation = agent.call("finish_with", {"behaviour": behaviour}, key=uuid.uuid4().hex)
    assert operation["state"] == expected_state
    assert expected_text in str(operation)
    assert agent.call("echo", {"value": 1})["state"] == "committed"


def test_stop_finishes_the_calls_in_flight(own_server, caller, worker_token):
    started, released = threading.Event(), threading.Event()

    def hold() -> str:
        started.set()
        released.wait(WAIT_TIMEOUT)
        return "finished"

    worker = writ.Client(own_server.url, worker_token).start_worker("draining", [hold])
    with ThreadPoolExecutor() as executor:
        call = executor.submit(caller.call, "hold", key="hold")
        assert started.wait(WAIT_TIMEOUT)
        stop = executor.submit(worker.stop)
        with pytest.raises(TimeoutError):
            stop.result(0.2)
        released.set()
        stop.result()
        assert call.result()["state"] == "committed"


def test_timeout_cancels_a_coroutine_on_the_callers_loop(own_server, caller, worker_token):
    async def serve_and_call():
        cancelled = asyncio.get_running_loop().create_future()

        async def hang() -> None:
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set_result(asyncio.get_running_loop())

        async with await writ.AsyncClient(own_server.url, worker_token).start_worker("timed", [hang]):
            operation = await caller.async_client.call("hang", key="hang")
            assert await asyncio.wait_for(cancelled, WAIT_TIMEOUT) is asyncio.get_running_loop()
        return operation

    assert asyncio.run(serve_and_call())["state"] == "outcome_unknown"


def test_worker_registers_again_and_delivers_a_late_result(own_server, caller, worker_token):
    is_provider_failing, released = threading.Event(), threading.Event()

    def get_token():
        if is_provider_failing.is_set():
            raise ConnectionError("the issuer is unavailable")
        return worker_token

    def disconnect() -> str:
        if not released.is_set():
            is_provider_failing.set()
        released.wait(WAIT_TIMEOUT)
        return "finished"

    with writ.Client(own_server.url, get_token).start_worker("expiring", [disconnect]):
        operation = caller.call("disconnect", key="first")
        assert operation["state"] == "outcome_unknown"
        released.set()
        is_provider_failing.clear()
        assert caller.wait(operation["id"], states={"outcome_unknown"}, timeout=WAIT_TIMEOUT)["state"] == "committed"
        assert caller.call("disconnect", key="second")["state"] == "committed"


def test_start_worker_refuses_invalid_input(own_server, caller):
    def first(value: int) -> None: ...

    def positional(value: int, /) -> None: ...

    with pytest.raises(writ.RefusalError, match="not_permitted"):
        caller.start_worker("draining", [first])
    with pytest.raises(ValueError, match="two tools with the name 'first'"):
        caller.start_worker("draining", [first, first])
    with pytest.raises(TypeError, match="positional-only"):
        caller.start_worker("draining", [positional])


EXITING_WORKER = """
import sys, writ
def leave() -> str:
    return "ran"
writ.Client(sys.argv[1], sys.argv[2]).start_worker("exiting", [leave])
sys.stdin.read()
"""


def test_exiting_process_unregisters_its_worker(own_server, caller, worker_token):
    command = [sys.executable, "-c", EXITING_WORKER, own_server.url, worker_token]
    environment = {"PYTHONPATH": str(Path(writ.__file__).parent.parent)}
    assert subprocess.run(command, env=environment, input="", capture_output=True, text=True, check=True).stderr == ""
    # A session that had merely stopped polling would receive this call, and leave it outcome_unknown.
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE):
        assert caller.call("leave", key="leave")["state"] == "committed"


BUSY_EXITING_WORKER = """
import sys, threading, writ
started, exiting = threading.Event(), threading.Event()
def finish_after_exit() -> str:
    started.set()
    exiting.wait()
    return "ran"
writ.Client(sys.argv[1], lambda: sys.argv[2]).start_worker("busy", [finish_after_exit])
print(flush=True)
started.wait()
threading.Timer(0.5, exiting.set).start()
"""


def test_exiting_process_delivers_results_with_a_token_provider(own_server, caller, worker_token):
    command = [sys.executable, "-c", BUSY_EXITING_WORKER, own_server.url, worker_token]
    environment = {"PYTHONPATH": str(Path(writ.__file__).parent.parent)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert caller.call("finish_after_exit", key="busy")["state"] == "committed"
