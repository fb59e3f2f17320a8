import multiprocessing
from importlib import import_module

import plain_tools
import pytest

from writ.testing import start_writ

CONFIG = """
upstreams:
  app: {worker: {workload: billing}}
  plain: {worker: {workload: plain}}
rules:
  - {tools: [refund], when: args.amount > 500, then: approve, approvers: {role: manager}}
  - {tools: [transfer], then: approve}
  - {tools: [refund, purchase, finish_with], then: allow}
"""


def pytest_addoption(parser):
    parser.addoption("--framework", required=True, choices=["openai_agents", "langgraph"])


def pytest_ignore_collect(collection_path, config):
    other_framework = {"openai_agents": "langgraph", "langgraph": "openai_agents"}[config.option.framework]
    return collection_path.name == f"test_{other_framework}.py" or None


def pytest_generate_tests(metafunc):
    if "variant" in metafunc.fixturenames:
        metafunc.parametrize("variant", import_module(f"drivers.{metafunc.config.option.framework}_driver").VARIANTS)


@pytest.fixture(scope="session")
def server():
    with start_writ(CONFIG) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def driver(pytestconfig):
    return import_module(f"drivers.{pytestconfig.option.framework}_driver")


@pytest.fixture(scope="session")
def process_context(driver):
    """Starts processes by forking a single-threaded one that has imported the framework."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([driver.__name__, "pytest", "httpcore", "anyio._backends._asyncio"])
    return context


@pytest.fixture(scope="session")
def plain_worker(server):
    """Serves the functions of plain_tools in this process."""
    return server.start_worker("plain", "plain", plain_tools.TOOLS)


@pytest.fixture(scope="session")
def agent(server, plain_worker):
    return server.connect_agent("alice", "assistant")
