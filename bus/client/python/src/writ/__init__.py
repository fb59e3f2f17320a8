"""The Python client of writ. The adapters are in writ.openai_agents and writ.langgraph."""

from writ._async_client import AsyncClient
from writ._client import Client
from writ._errors import OutcomeUnknownError, RefusalError, TransportError, WritError
from writ._tool import Tool, define_tool, get_current_job
from writ._transport import TokenProvider
from writ._worker import AsyncWorker, Worker

__all__ = [
    "AsyncClient",
    "AsyncWorker",
    "Client",
    "OutcomeUnknownError",
    "RefusalError",
    "TokenProvider",
    "Tool",
    "TransportError",
    "Worker",
    "WritError",
    "define_tool",
    "get_current_job",
]
