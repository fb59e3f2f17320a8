"""The features of the OpenAI Agents SDK that have no equivalent in test_adapters."""

import asyncio
import json
import uuid

import agents
import pytest
from drivers.openai_agents_driver import ScriptedModel

import writ
from writ.openai_agents import GuardedRunner, guard_agent
from writ.testing import start_writ

CONFIG = """
upstreams: {app: {worker: {workload: billing}}}
rules:
  - {tools: [pay], when: args.amount > 500, then: approve}
  - {tools: [pay], then: allow}
"""
payments = []


def pay(context: agents.RunContextWrapper, amount: int) -> str:
    """Pay an amount."""
    if amount < 0:
        raise ValueError("a secret connection string")
    payments.append((context.context, amount))
    return f"paid {amount}"


def build_agent(script, *, name="payer", tools=None, tool_options=None, **agent_options):
    prefix = uuid.uuid4().hex

    def list_calls(turn_index):
        return [(f"{prefix}-{turn_index}-0", *script[turn_index])] if turn_index < len(script) else []

    tools = [agents.function_tool(pay, **tool_options or {})] if tools is None else tools
    return agents.Agent(name=name, model=ScriptedModel(list_calls), tools=tools, **agent_options)


@pytest.fixture(scope="module")
def own_server():
    with start_writ(CONFIG) as running_server:
        agent = build_agent([], tool_options={"failure_error_function": lambda context, error: "the payment failed"})
        running_server.start_worker("app", "billing", guard_agent(agent, create_context=lambda job: job["caller"]["subject"]))
        yield running_server


@pytest.fixture(scope="module")
def client(own_server):
    return own_server.connect_agent("alice", "assistant")


@pytest.fixture
def runner(client):
    payments.clear()
    return GuardedRunner(client, run=uuid.uuid4().hex)


def run_guarded(runner, agent, run_input="Pay.", **options):
    guard_agent(agent)
    return asyncio.run(runner.run(agent, run_input, **options))


def restore_state(agent, result):
    return asyncio.run(agents.RunState.from_string(agent, result.to_state().to_string()))


def test_function_keeps_its_context_and_error_formatter(runner):
    agent = build_agent([("pay", {"amount": 5}), ("pay", {"amount": -1})])
    guard_agent(agent)
    outputs = json.loads(runner.run_sync(agent, "Pay.").final_output)
    assert payments == [("alice", 5)]
    assert "the payment failed" in outputs[1]
    assert "secret" not in outputs[1]


def test_own_approval_precedes_the_approval_in_writ(own_server, runner):
    agent = build_agent([("pay", {"amount": 5}), ("pay", {"amount": 900})], tool_options={"needs_approval": True})
    result = run_guarded(runner, agent)
    result = run_guarded(runner, agent, restore_state(agent, result))
    assert (len(result.interruptions), runner.paused_operations, payments) == (1, [], [])
    for _ in range(2):
        state = restore_state(agent, result)
        state.approve(state.get_interruptions()[0])
        result = run_guarded(runner, agent, state)
    (operation,) = runner.paused_operations
    assert (len(result.interruptions), payments) == (1, [("alice", 5)])
    own_server.run_command("approve", operation["id"])
    assert "paid 900" in run_guarded(runner, agent, restore_state(agent, result)).final_output


def test_handoff_target_is_guarded(runner):
    triage = build_agent([("transfer_to_payer", {})], name="triage", tools=[])
    triage.handoffs = [agents.handoff(build_agent([None, ("pay", {"amount": 900})]))]
    assert [tool.name for tool in guard_agent(triage)] == ["pay"]
    assert len(run_guarded(runner, triage).interruptions) == 1
    assert payments == []


@pytest.mark.parametrize("is_approved", [True, False])
def test_agent_used_as_a_tool_pauses_and_resumes(own_server, client, runner, is_approved):
    tool = build_agent([("pay", {"amount": 900})]).as_tool("delegate_payment", "Pay.")
    planner = build_agent([("delegate_payment", {"input": "Pay."})], name="planner", tools=[tool])
    state = restore_state(planner, run_guarded(runner, planner))
    (operation,) = runner.paused_operations
    if is_approved:
        own_server.run_command("approve", operation["id"])
    else:
        state.reject(state.get_interruptions()[0])
    assert ("paid 900" if is_approved else "cancelled") in run_guarded(runner, planner, state).final_output
    assert client.get_operation(operation["id"])["state"] == ("committed" if is_approved else "not_started")


def test_replaced_output_still_counts_as_seen(runner):
    guardrail = agents.ToolOutputGuardrail(lambda data: agents.ToolGuardrailFunctionOutput.reject_content("redacted"), "redact")
    agent = build_agent([("pay", {"amount": 5})] * 2, tool_options={"tool_output_guardrails": [guardrail]})
    assert "paid" not in run_guarded(runner, agent).final_output
    assert payments == [("alice", 5)] * 2


def test_session_supplies_the_seen_operations(runner):
    agent, session = build_agent([("pay", {"amount": 5})]), agents.SQLiteSession("conversation")
    run_guarded(runner, agent, session=session)
    run_guarded(runner, build_agent([None, ("pay", {"amount": 5})]), "Pay again.", session=session)
    session.close()
    assert payments == [("alice", 5)] * 2


def test_own_hooks_still_run(runner):
    events = []

    class RecordingHooks(agents.AgentHooks):
        async def on_llm_start(self, *args):
            events.append("model")

        async def on_tool_end(self, *args):
            events.append("tool")

    run_guarded(runner, build_agent([("pay", {"amount": 5})], hooks=RecordingHooks()))
    assert events == ["model", "tool", "model"]


def test_missing_guard_is_an_error(runner):
    agent = build_agent([("pay", {"amount": 5})])
    with pytest.raises(TypeError, match="adapter"):
        writ.define_tool(agent.tools[0])
    with pytest.raises(agents.UserError, match="not guarded"):
        asyncio.run(runner.run(agent, "Pay."))
    guard_agent(agent)
    with pytest.raises(agents.UserError, match="GuardedRunner"):
        asyncio.run(agents.Runner.run(agent, "Pay."))
    agent.tools.append(agents.function_tool(pay, name_override="pay_directly"))
    with pytest.raises(agents.UserError, match="pay_directly"):
        asyncio.run(runner.run(agent, "Pay."))
    assert payments == []


def test_state_restored_before_guard_agent_cannot_bypass_writ(own_server, runner):
    script = [("pay", {"amount": 900})]
    result = run_guarded(runner, build_agent(script))
    own_server.run_command("approve", runner.paused_operations[0]["id"])
    agent, unguarded_agent = build_agent(script), build_agent(script)
    run_guarded(runner, agent, restore_state(agent, result))
    assert payments == [("alice", 900)]
    with pytest.raises(agents.UserError, match="not guarded"):
        run_guarded(runner, agent, restore_state(unguarded_agent, result))


def test_reused_call_id_is_an_error(runner):
    responses = iter([[("call-0-0", "pay", {"amount": 5})]] * 2 + [[]])
    agent = agents.Agent(name="payer", model=ScriptedModel(lambda turn_index: next(responses)), tools=[agents.function_tool(pay)])
    with pytest.raises(agents.UserError, match="reused the call ID 'call-0-0'"):
        run_guarded(runner, agent)
    assert payments == [("alice", 5)]
