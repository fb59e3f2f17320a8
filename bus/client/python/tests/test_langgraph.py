"""The features of LangGraph that have no equivalent in test_adapters."""

import json
import uuid
from typing import Annotated

import pytest
from drivers.langgraph_driver import ScriptedModel
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command

import writ
from writ.langgraph import create_worker_tools, guard_tools
from writ.testing import start_writ

CONFIG = """
upstreams: {app: {worker: {workload: billing}}}
rules:
  - {tools: [pay], when: args.amount > 500, then: approve}
  - {tools: [pay], then: allow}
"""
USER_INPUT = {"messages": [{"role": "user", "content": "Pay."}]}
payments = []


@tool
def pay(amount: int, title: str = "invoice") -> str:
    """Pay an amount."""
    payments.append((writ.get_current_job()["caller"]["subject"], amount))
    return f"paid {amount}"


def build_agent(script, client, **options):
    """Returns an agent whose model numbers the calls of each response from 0. script has the amounts of each turn."""

    def list_calls(turn_index):
        amounts = script[turn_index] if turn_index < len(script) else []
        return [(f"call_{index}", "pay", {"amount": amount}) for index, amount in enumerate(amounts)]

    return create_agent(ScriptedModel(list_calls=list_calls), guard_tools([pay], client), checkpointer=InMemorySaver(), **options)


@pytest.fixture(scope="module")
def own_server():
    with start_writ(CONFIG) as running_server:
        running_server.start_worker("app", "billing", create_worker_tools([pay]))
        yield running_server


@pytest.fixture(scope="module")
def client(own_server):
    return own_server.connect_agent("alice", "assistant")


@pytest.fixture
def config():
    payments.clear()
    return {"configurable": {"thread_id": uuid.uuid4()}}


def test_model_gets_the_original_definition(client):
    assert convert_to_openai_tool(guard_tools([pay], client)[0]) == convert_to_openai_tool(pay)


def test_repeated_call_ids_are_distinct_calls(client, config):
    for _ in range(2):  # The second agent is a rerun that has lost the conversation.
        build_agent([[5], [5]], client).invoke(USER_INPUT, config)
        assert payments == [("alice", 5)] * 2


def test_client_can_depend_on_the_runtime(own_server, config):
    agent = build_agent([[5]], lambda runtime: own_server.connect_agent(runtime.context["user"], "assistant"))
    agent.invoke(USER_INPUT, config, context={"user": "bob"})
    assert payments == [("bob", 5)]


def test_rejection_cancels_only_the_named_operation(own_server, client, config):
    agent = build_agent([[800, 900]], client)
    first, second = sorted(agent.invoke(USER_INPUT, config)["__interrupt__"], key=lambda interrupt: interrupt.value["args"]["amount"])
    assert len(agent.invoke(Command(resume={first.id: {"reject": first.value["operations"][0]["id"]}}), config)["__interrupt__"]) == 1
    own_server.run_command("approve", second.value["operations"][0]["id"])
    outputs = json.loads(agent.invoke(Command(resume={second.id: True}), config)["messages"][-1].content)
    assert ["cancelled" in output for output in outputs] == [True, False]
    assert payments == [("alice", 900)]


def test_own_approval_precedes_the_approval_in_writ(own_server, client, config):
    agent = build_agent([[900]], client, middleware=[HumanInTheLoopMiddleware({"pay": True})])
    assert "action_requests" in agent.invoke(USER_INPUT, config)["__interrupt__"][0].value
    (interrupt,) = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)["__interrupt__"]
    own_server.run_command("approve", interrupt.value["operations"][0]["id"])
    agent.invoke(Command(resume=True), config)
    assert payments == [("alice", 900)]


def test_callbacks_get_only_the_arguments(client, config):
    tool_inputs = []

    class RecordingHandler(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_text, *, inputs, **kwargs):
            tool_inputs.append(inputs)

    build_agent([[5]], client).invoke(USER_INPUT, {**config, "callbacks": [RecordingHandler()]})
    assert tool_inputs == [{"amount": 5}]


def test_missing_thread_id_is_an_error(client, config):
    model = ScriptedModel(list_calls=lambda turn_index: [("call_0", "pay", {"amount": 5})])
    with pytest.raises(ValueError, match="thread_id"):
        create_agent(model, guard_tools([pay], client)).invoke(USER_INPUT)
    assert payments == []


def test_worker_refuses_tools_that_need_the_graph(client):
    def read_state(state: Annotated[dict, InjectedState]) -> None:
        """Read the state."""

    def read_runtime(runtime: ToolRuntime) -> None:
        """Read the runtime."""

    for function in (read_state, read_runtime):
        with pytest.raises(TypeError, match="injected parameters"):
            create_worker_tools([function])
    with pytest.raises(TypeError, match="expected the original tool"):
        create_worker_tools(guard_tools([pay], client))
