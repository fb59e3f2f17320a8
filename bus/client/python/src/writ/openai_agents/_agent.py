"""Moves an agent's functions to a worker, and replaces them with guarded tools."""

import asyncio
import copy
from collections.abc import Callable, Collection, Iterable
from typing import Any

from agents import Agent, FunctionTool, UserError
from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from writ._conversation import get_input_schema
from writ._errors import OutcomeUnknownError
from writ._json import encode_json
from writ._tool import Tool, get_current_job
from writ.openai_agents._scope import ConversationHooks, disable_parallel_run
from writ.openai_agents._tool_guard import ToolGuard, find_guard
from writ.types import Tool as ToolInfo
from writ.types import WorkerJob


def guard_agent(
    agent: Agent[Any],
    *,
    writ_tools: Iterable[ToolInfo] = (),
    read_only: Collection[str] = (),
    create_context: Callable[[WorkerJob], object] = lambda job: None,
) -> list[Tool]:
    """Changes agent and its function tools so that they call writ, and returns the original functions for start_worker.

    It also guards the agents that agent hands off to or uses as tools. They then run only through GuardedRunner.
    writ_tools adds items of Client.list_tools to agent. Each function is an effect, unless its name is in read_only. A worker has
    no access to the run, so a function that takes a RunContextWrapper gets the context that create_context returns for its job.
    """
    tool_names = {tool.name for tool in agent.tools}
    agent.tools = [*agent.tools, *(_create_remote_tool(info) for info in writ_tools if info["name"] not in tool_names)]
    originals_by_id: dict[int, FunctionTool] = {}
    for reachable_agent in _list_reachable_agents(agent):
        if not isinstance(reachable_agent.hooks, ConversationHooks):
            reachable_agent.hooks = ConversationHooks(reachable_agent.hooks)
        reachable_agent.input_guardrails = disable_parallel_run(reachable_agent.input_guardrails)
        for tool in reachable_agent.tools:
            if isinstance(tool, FunctionTool) and not tool._is_agent_tool:
                guard = find_guard(tool) or ToolGuard(tool)
                if guard.original.on_invoke_tool is not _invoke_remote_tool:
                    originals_by_id[id(guard.original)] = guard.original
    return [_create_worker_tool(tool, tool.name in read_only, create_context) for tool in originals_by_id.values()]


def check_guarded(root_agent: Agent[Any]) -> None:
    """Raises UserError if root_agent or an agent that it reaches could run a function without writ."""
    for agent in _list_reachable_agents(root_agent):
        tool_names = [tool.name for tool in agent.tools if isinstance(tool, FunctionTool) and not (tool._is_agent_tool or find_guard(tool))]
        if tool_names or not isinstance(agent.hooks, ConversationHooks):
            raise UserError(f"agent {agent.name!r} is not guarded (tools {tool_names}): call guard_agent after setting its tools and hooks")


def _list_reachable_agents(root_agent: Agent[Any]) -> list[Agent[Any]]:
    agents = [root_agent]
    for agent in agents:
        targets = [handoff if isinstance(handoff, Agent) else handoff._agent_ref and handoff._agent_ref() for handoff in agent.handoffs]
        for target in [*targets, *(tool._agent_instance for tool in agent.tools if isinstance(tool, FunctionTool))]:
            if isinstance(target, Agent) and all(target is not known_agent for known_agent in agents):
                agents.append(target)
    return agents


def _create_worker_tool(tool: FunctionTool, read_only: bool, create_context: Callable[[WorkerJob], object]) -> Tool:
    # By default the SDK returns an exception's message as the result, which writ would record as committed.
    raising_tool = set_function_tool_failure_error_function(copy.copy(tool), None)

    async def invoke(args: dict[str, Any]) -> object:
        job, arguments = get_current_job(), encode_json(args)
        context = ToolContext(create_context(job), tool_name=tool.name, tool_call_id=job["operation"], tool_arguments=arguments)
        try:
            async with asyncio.timeout(tool.timeout_seconds) as timeout:
                return await raising_tool.on_invoke_tool(context, arguments)
        except OutcomeUnknownError:
            raise
        except Exception as error:
            if timeout.expired():
                raise OutcomeUnknownError(f"the tool's timeout of {tool.timeout_seconds} s passed") from error
            message = await maybe_invoke_function_tool_failure_error_function(function_tool=tool, context=context, error=error)
            raise RuntimeError(message or str(error)) from error

    return Tool(name=tool.name, description=tool.description, input_schema=tool.params_json_schema, invoke=invoke, read_only=read_only)


def _create_remote_tool(info: ToolInfo) -> FunctionTool:
    return FunctionTool(info["name"], info.get("description", ""), get_input_schema(info), _invoke_remote_tool, strict_json_schema=False)


async def _invoke_remote_tool(context: ToolContext[Any], arguments: str) -> None:
    """Marks a tool that has no function in this process. ToolGuard replaces it."""
    raise UserError(f"tool {context.tool_name} runs only through writ")
