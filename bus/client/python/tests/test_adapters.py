"""Runs each adapter's agent in its own process, against a worker in another, and counts the effects at the tool."""

import functools
import json
import signal
import subprocess

import pytest
from drivers import HANG, AgentJob
from support import WAIT_TIMEOUT, wait_until

import writ

SMALL_AMOUNT, LARGE_AMOUNT = 20, 900


class WorkerProcess:
    def __init__(self, server, driver, process_context):
        self.token = server.run_command("token", "--workload", "billing", "--actor", "billing")
        self.url, self.driver, self.process_context = server.url, driver, process_context

    def start(self):
        ready_event = self.process_context.Event()
        self.process = self.process_context.Process(target=self.driver.run_worker, args=(self.url, self.token, ready_event))
        self.process.start()
        assert ready_event.wait(WAIT_TIMEOUT)


class Conversation:
    """One run. Its directory is also the order, in which the tools record their effects."""

    def __init__(self, job_factory, driver, process_context, directory, manager):
        self.job_factory, self.driver, self.process_context = job_factory, driver, process_context
        self.directory, self.manager = directory, manager
        self.processes = []

    def build_refund(self, amount, reason="damaged"):
        return "refund", {"order": str(self.directory), "amount": amount, "reason": reason}

    def build_purchase(self, item="book"):
        return "purchase", {"order": str(self.directory), "item": item}

    def start(self, script, **options):
        (self.directory / "report.json").unlink(missing_ok=True)
        job = self.job_factory(directory=self.directory, script=script, **options)
        self.processes.append(self.process_context.Process(target=self.driver.run_agent, args=(job,)))
        self.processes[-1].start()
        return self.processes[-1]

    def read_report(self):
        self.processes[-1].join(WAIT_TIMEOUT)
        assert self.processes[-1].exitcode == 0
        return json.loads((self.directory / "report.json").read_text())

    def run(self, script, **options):
        self.start(script, **options)
        return self.read_report()

    def run_until_paused(self, script, state="awaiting_approval", **options):
        (operation,) = self.run(script, **options)["paused"]
        assert operation["state"] == state
        return operation["id"]

    def list_effects(self):
        log_path = self.directory / "effects"
        return log_path.read_text().splitlines() if log_path.exists() else []

    def list_approval_ids(self):
        return [operation["id"] for operation in self.manager.list_approvals(run=self.directory.name)]


def kill_process(process):
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.fixture(scope="module")
def worker(server, driver, process_context):
    worker_process = WorkerProcess(server, driver, process_context)
    worker_process.start()
    yield worker_process
    kill_process(worker_process.process)


@pytest.fixture(scope="module")
def manager(server):
    return server.connect_user("maria", "--role", "manager")


@pytest.fixture(scope="module")
def agent_token(server):
    return server.run_command("token", "--subject", "alice", "--actor", "support")


@pytest.fixture
def create_conversation(server, driver, process_context, worker, manager, agent_token, tmp_path_factory):
    conversations = []

    def create(variant):
        job_factory = functools.partial(AgentJob, url=server.url, token=agent_token, variant=variant)
        conversations.append(Conversation(job_factory, driver, process_context, tmp_path_factory.mktemp("run"), manager))
        return conversations[-1]

    yield create
    for conversation in conversations:
        for process in conversation.processes:
            process.kill()


@pytest.fixture
def conversation(create_conversation, variant):
    return create_conversation(variant)


@pytest.mark.parametrize("phase", ["waiting", "running", "committed"])
def test_rerun_after_kill_refunds_once(conversation, manager, phase):
    amount = LARGE_AMOUNT if phase == "waiting" else SMALL_AMOUNT
    original, reworded = [[conversation.build_refund(amount)]], [[conversation.build_refund(amount, "it arrived broken")]]
    hold_path = conversation.directory / "hold"
    if phase == "running":
        hold_path.touch()
    process = conversation.start([*original, HANG], hangs_when_paused=True)
    is_committed = (conversation.directory / "model_called").exists
    wait_until({"waiting": conversation.list_approval_ids, "running": conversation.list_effects, "committed": is_committed}[phase])
    kill_process(process)

    if phase == "waiting":
        (operation_id,) = conversation.list_approval_ids()
        assert conversation.run_until_paused(original) == operation_id
        assert conversation.run_until_paused(reworded) == operation_id
        assert (conversation.list_approval_ids(), conversation.list_effects()) == ([operation_id], [])
        manager.approve(operation_id)
        assert f"refunded {amount}" in conversation.run(reworded, action="resume")["outputs"][0]
    elif phase == "running":
        (conversation.directory / "call_requested").unlink()
        conversation.start(original)
        wait_until((conversation.directory / "call_requested").exists)
        hold_path.unlink()
        assert f"refunded {amount}" in conversation.read_report()["outputs"][0]

    (replayed_output,) = conversation.run(original)["outputs"]
    (blocked_output,) = conversation.run(reworded)["outputs"]
    assert f"refunded {amount}" in replayed_output
    assert "unseen_effect" in blocked_output
    assert f"refunded {amount}" in blocked_output
    assert conversation.list_effects() == [f"refund {amount}"]


@pytest.mark.parametrize("calls_per_turn", [[2], [1, 1]], ids=["same_turn", "later_turn"])
def test_deliberate_identical_purchases_both_run(conversation, calls_per_turn):
    script = [[conversation.build_purchase()] * call_count for call_count in calls_per_turn]
    for _ in range(2):  # The second attempt is a rerun that has lost the conversation.
        outputs = conversation.run(script)["outputs"]
        assert ["bought" in output for output in outputs] == [True, True]
        assert conversation.list_effects() == ["purchase book"] * 2


def test_blocked_call_runs_once_the_model_has_seen_the_effect(conversation):
    conversation.run([[conversation.build_purchase("book")]])
    outputs = conversation.run([[conversation.build_purchase("pen")]] * 2)["outputs"]
    assert "unseen_effect" in outputs[0]
    assert conversation.list_effects() == ["purchase book", "purchase pen"]


def mint_short_token(command, token_path):
    token = subprocess.check_output([*command, "token", "--subject", "alice", "--actor", "support", "--ttl", "5s"], text=True)
    token_path.write_text(token)
    return token


def is_token_refused(url, token):
    try:
        writ.Client(url, token).list_tools()
    except writ.RefusalError:
        return True
    return False


def test_paused_run_outlasts_its_process_and_token(server, driver, create_conversation, manager):
    # The variants share one wait for the expiry of their tokens.
    operation_ids = {}
    for conversation in map(create_conversation, driver.VARIANTS):
        token_provider = functools.partial(mint_short_token, server._command, conversation.directory / "token")
        operation_ids[conversation] = conversation.run_until_paused([[conversation.build_refund(LARGE_AMOUNT)]], token=token_provider)
    for conversation, operation_id in operation_ids.items():
        wait_until(functools.partial(is_token_refused, server.url, (conversation.directory / "token").read_text()))
        assert conversation.list_effects() == []
        manager.approve(operation_id, message="Approved as an exception.")
        (output,) = conversation.run([[]], action="resume")["outputs"]
        assert f"refunded {LARGE_AMOUNT}" in output
        assert "Approved as an exception." in output
        assert conversation.list_effects() == [f"refund {LARGE_AMOUNT}"]


def test_early_resume_pauses_again(conversation, manager):
    script = [[conversation.build_purchase(), conversation.build_refund(LARGE_AMOUNT)], [conversation.build_purchase()]]
    operation_id = conversation.run_until_paused(script)
    for _ in range(2):
        assert conversation.run_until_paused(script, action="resume") == operation_id
    manager.approve(operation_id)
    assert len(conversation.run(script, action="resume")["outputs"]) == 3
    assert conversation.list_effects() == ["purchase book", f"refund {LARGE_AMOUNT}", "purchase book"]


def test_denial_message_reaches_the_model(conversation, manager):
    manager.deny(conversation.run_until_paused([[conversation.build_refund(LARGE_AMOUNT)]]), message="Offer a voucher.", note="private")
    (output,) = conversation.run([[]], action="resume")["outputs"]
    assert "approval_denied" in output
    assert "Offer a voucher." in output
    assert "private" not in output
    assert conversation.list_effects() == []


def test_edit_reaches_the_model_and_counts_as_seen(conversation, manager):
    script = [[conversation.build_refund(LARGE_AMOUNT)], [conversation.build_refund(SMALL_AMOUNT)]]
    manager.approve(conversation.run_until_paused(script), args=conversation.build_refund(600, "partial damage")[1])
    edited_output, _ = conversation.run(script, action="resume")["outputs"]
    assert "refunded 600" in edited_output
    assert "partial damage" in edited_output
    assert conversation.list_effects() == ["refund 600", f"refund {SMALL_AMOUNT}"]


@pytest.mark.parametrize("is_blocked", [False, True], ids=["own_operation", "unseen_operation"])
def test_rejection_cancels_the_operation(conversation, manager, is_blocked):
    operation_id = conversation.run_until_paused([[conversation.build_refund(LARGE_AMOUNT)]])
    if is_blocked:
        conversation.run_until_paused([[conversation.build_refund(LARGE_AMOUNT, "reworded")]])
    (output,) = conversation.run([[]], action="reject")["outputs"]
    assert "cancelled" in output
    with pytest.raises(writ.RefusalError):
        manager.approve(operation_id)
    assert (conversation.list_approval_ids(), conversation.list_effects()) == ([], [])


def test_rejected_call_does_not_run_after_its_blocker_is_denied(conversation, manager):
    operation_id = conversation.run_until_paused([[conversation.build_refund(LARGE_AMOUNT)]])
    conversation.run_until_paused([[conversation.build_refund(SMALL_AMOUNT)]])
    manager.deny(operation_id)
    assert len(conversation.run([[]], action="reject")["outputs"]) == 1
    assert conversation.list_effects() == []


def test_late_rejection_reports_the_effect(conversation, manager):
    operation_id = conversation.run_until_paused([[conversation.build_refund(LARGE_AMOUNT)]])
    manager.approve(operation_id)
    wait_until(conversation.list_effects)
    assert f"refunded {LARGE_AMOUNT}" in conversation.run([[]], action="reject")["outputs"][0]


def test_rejected_unknown_outcome_still_blocks_a_reworded_call(conversation):
    script = [[conversation.build_refund(SMALL_AMOUNT, reason)] for reason in ("connection reset", "reworded")]
    operation_id = conversation.run_until_paused(script, "outcome_unknown")
    report = conversation.run(script, action="reject")
    assert conversation.list_effects() == [f"refund {SMALL_AMOUNT}"]
    assert [operation["id"] for operation in report["paused"]] == [operation_id]


def test_blocking_guardrail_leaves_nothing_run(conversation, driver):
    for guardrail in driver.GUARDRAILS:
        report = conversation.run([[conversation.build_purchase(), conversation.build_refund(LARGE_AMOUNT)]], guardrail=guardrail)
        assert set(report["outputs"] or [report["error"]]) == {"blocked by the guardrail"}
        assert (conversation.list_approval_ids(), conversation.list_effects()) == ([], [])


def test_errors_reach_the_model(conversation):
    outputs = conversation.run([[conversation.build_purchase("unavailable"), conversation.build_refund("twenty")]])["outputs"]
    assert outputs[0].startswith("failed")
    assert "the item is out of stock" in outputs[0]
    assert "invalid_arguments" in outputs[1]


def test_agent_calls_another_upstream(conversation, plain_worker):
    (output,) = conversation.run([[("echo", {"value": {"config": 1}})]])["outputs"]
    assert output.startswith('{"config":1}')


def test_killed_worker_pauses_the_run_until_resolved(server, driver, create_conversation, worker):
    # The variants share one wait for the heartbeat timeout.
    conversations = [create_conversation(variant) for variant in driver.VARIANTS]
    for conversation in conversations:
        (conversation.directory / "hold").touch()
        conversation.start([[conversation.build_refund(SMALL_AMOUNT)]])
        wait_until(conversation.list_effects)
    kill_process(worker.process)
    reports = [conversation.read_report() for conversation in conversations]
    worker.start()
    for conversation, report in zip(conversations, reports, strict=True):
        (operation,) = report["paused"]
        assert operation["state"] == "outcome_unknown"
        assert conversation.run_until_paused([[conversation.build_refund(SMALL_AMOUNT, "reworded")]], "outcome_unknown") == operation["id"]
        assert conversation.run_until_paused([[conversation.build_refund(SMALL_AMOUNT)]], "outcome_unknown") == operation["id"]
        server.run_command("resolve", operation["id"], "--as", "committed")
        assert "resolved" in conversation.run([[]], action="resume")["outputs"][0]
        assert conversation.list_effects() == [f"refund {SMALL_AMOUNT}"]
