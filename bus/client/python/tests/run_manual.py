"""Runs the manual's Python examples for one framework, with the installed package. scripts/check_install.py calls it.

Usage: run_manual.py MANUAL FRAMEWORK
"""

import ast
import asyncio
import inspect
import os
import re
import sys
from importlib import import_module, resources
from pathlib import Path

import writ
from writ.testing import start_writ

HEADINGS_BY_FRAMEWORK = {"openai_agents": "OpenAI Agents SDK", "langgraph": "LangGraph"}
CLIENT_HEADING = "The client"
refunds = []


def refund(order: str, amount: int) -> str:
    """Refund an order."""
    refunds.append((order, amount))
    return "refunded"


def list_calls(turn_index):
    return [("call-0-0", "refund", {"order": "17", "amount": 900})] if turn_index == 0 else []


def read_examples(manual, language):
    """Returns the code blocks in language, by the heading of their section."""
    sections = re.findall(r"^#+ (.*)\n((?s:.*?))(?=^#+ |\Z)", manual, re.MULTILINE)
    return {heading: blocks for heading, text in sections if (blocks := re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))}


def run_examples(blocks, variables):
    for block in blocks:
        result = eval(compile(block, "python.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), variables)
        if inspect.iscoroutine(result):
            asyncio.run(result)


def build_existing_agent(framework):
    """Returns the variables that the manual assumes."""
    driver = import_module(f"drivers.{framework}_driver")
    if framework == "langgraph":
        return {
            "model": driver.ScriptedModel(list_calls=list_calls),
            "tools": [driver.tool(refund)],
            "checkpointer": driver.InMemorySaver(),
        }
    return {"agent": driver.agents.Agent("support", model=driver.ScriptedModel(list_calls), tools=[driver.agents.function_tool(refund)])}


def main():
    manual, framework = Path(sys.argv[1]).read_text(), sys.argv[2]
    assert Path(writ.__file__).is_relative_to(sys.prefix)
    assert (resources.files(writ) / "py.typed").is_file()
    examples = read_examples(manual, "python")
    assert set(examples) == {CLIENT_HEADING, *HEADINGS_BY_FRAMEWORK.values()}
    ((config,),) = read_examples(manual, "yaml").values()
    run_examples(examples[CLIENT_HEADING], {"config": config})

    with start_writ(config) as server:
        os.environ["WRIT_URL"] = server.url
        os.environ["WRIT_TOKEN"] = server.run_command("token", "--subject", "alice", "--actor", "support")
        os.environ["WORKER_TOKEN"] = server.run_command("token", "--workload", "billing", "--actor", "billing")
        variables = {"ticket_id": "ticket-7", "manager": server.connect_user("alice"), **build_existing_agent(framework)}
        run_examples(examples[HEADINGS_BY_FRAMEWORK[framework]], variables)
        result = variables["result"]
        assert "refunded" in (result["messages"][-1].content if framework == "langgraph" else result.final_output)
        assert refunds == [("17", 900)]
        variables["worker"].stop()
    print(f"The manual's examples pass with {framework}.")


if __name__ == "__main__":
    main()
