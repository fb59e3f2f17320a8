import asyncio
import json
import pickle

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

import drivers
from writ.langgraph import create_worker_tools, guard_tools

# create_agent runs each call as its own task. The variant tool_node runs the calls of a turn in the threads of one task.
VARIANTS = ["invoke", "ainvoke", "tool_node"]
GUARDRAILS = ["middleware"]
TOOLS = [tool(drivers.refund), tool(drivers.purchase)]


class ScriptedModel(BaseChatModel):
    """Makes the calls that list_calls returns for each turn, and then responds with the tool outputs that it has read, as JSON."""

    list_calls: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        calls = self.list_calls(sum(isinstance(message, AIMessage) for message in messages))
        text = "" if calls else json.dumps([message.content for message in messages if isinstance(message, ToolMessage)])
        response = AIMessage(text, tool_calls=[{"id": call_id, "name": name, "args": args} for call_id, name, args in calls])
        return ChatResult(generations=[ChatGeneration(message=response)])


class BlockingMiddleware(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        return ToolMessage("blocked by the guardrail", tool_call_id=request.tool_call["id"], status="error")

    async def awrap_tool_call(self, request, handler):
        return self.wrap_tool_call(request, handler)


def build_graph(job, checkpointer):
    client, model = job.connect(), ScriptedModel(list_calls=job.list_calls)
    tools = guard_tools([*TOOLS, *(info for info in client.list_tools() if info["upstream"] != "app")], client)
    middleware = [BlockingMiddleware()] if job.guardrail else []
    if job.variant != "tool_node":
        return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools, wrap_tool_call=middleware[0].wrap_tool_call if middleware else None))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(checkpointer)


def run_worker(url, token, ready_event):
    drivers.serve_tools(url, token, create_worker_tools(TOOLS), ready_event)


def run_agent(job):
    checkpointer, state_path = InMemorySaver(), job.directory / "state.pickle"
    graph, config = build_graph(job, checkpointer), {"configurable": {"thread_id": job.directory.name}}
    graph_input = {"messages": [{"role": "user", "content": "Help the customer."}]}
    if job.action:
        storage, checkpointer.writes, checkpointer.blobs = pickle.loads(state_path.read_bytes())
        checkpointer.storage.update(storage)
        responses = {
            interrupt.id: job.action == "resume" or {"reject": [operation["id"] for operation in interrupt.value["operations"]]}
            for interrupt in graph.get_state(config).interrupts
        }
        graph_input = Command(resume=responses)
    result = asyncio.run(graph.ainvoke(graph_input, config)) if job.variant == "ainvoke" else graph.invoke(graph_input, config)
    if interrupts := result.get("__interrupt__"):
        state_path.write_bytes(pickle.dumps((dict(checkpointer.storage), checkpointer.writes, checkpointer.blobs)))
        job.write_report(paused=[operation for interrupt in interrupts for operation in interrupt.value["operations"]])
    else:
        job.write_report(outputs=json.loads(result["messages"][-1].content))
