"""Functions that a worker serves, and the encoding of their outcomes."""

import contextvars
import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import pydantic
import pydantic_core

from writ._errors import OutcomeUnknownError
from writ._json import decode_json, encode_json
from writ._loops import call_function
from writ.types import WorkerJob, WorkerResult

MAX_BATCH_BYTES = 4 << 20
_MAX_MESSAGE_LENGTH = 4096

logger = logging.getLogger("writ")
_current_job: contextvars.ContextVar[WorkerJob] = contextvars.ContextVar("writ_job")


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A tool that a worker serves. invoke takes the arguments as one dict, and may be a coroutine function."""

    name: str
    description: str = ""
    input_schema: dict[str, Any]
    invoke: Callable[[dict[str, Any]], Any]
    read_only: bool = False
    # Whether the task of invoke is cancelled when the call times out. A thread cannot be interrupted, so its result is awaited.
    is_cancellable: bool = False

    def build_definition(self) -> dict[str, Any]:
        """Returns the MCP tool definition."""
        definition = {"name": self.name, "description": self.description, "inputSchema": self.input_schema}
        return {**definition, "annotations": {"readOnlyHint": True}} if self.read_only else definition


type ToolLike = Tool | Callable[..., Any]


def define_tool(function: Callable[..., Any], *, name: str | None = None, read_only: bool = False) -> Tool:
    """Returns a tool that calls function. Its schema comes from the annotations, and its description from the docstring.

    The tool is an effect, unless read_only is set.
    """
    if not inspect.isroutine(function):
        raise TypeError(f"function has type {type(function).__name__}, expected a function; a framework's tools need its adapter")
    name = name or function.__name__
    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(cast(Any, function))
    input_schema = adapter.json_schema()
    if input_schema.get("type") != "object":
        raise TypeError(f"function {name} has positional-only parameters, expected parameters that can be passed by name")
    return Tool(
        name=name,
        description=inspect.getdoc(function) or "",
        input_schema=input_schema,
        invoke=adapter.validate_python,  # Converts the arguments, and calls function.
        read_only=read_only,
        is_cancellable=inspect.iscoroutinefunction(function),
    )


def get_current_job() -> WorkerJob:
    """Returns the job of the running tool function, with the operation's ID, the verified caller and the deadline."""
    try:
        return _current_job.get()
    except LookupError:
        raise LookupError("get_current_job was called outside a function that a worker runs") from None


async def run_job(tool: Tool, job: WorkerJob) -> WorkerResult:
    """Calls the function of tool, and returns its outcome."""
    _current_job.set(job)
    try:
        output = await call_function(tool.invoke, job["args"])
    except BaseException as error:
        message = format_error(error)
        logger.warning("tool %s raised an exception in operation %s", tool.name, job["operation"], exc_info=error)
        if isinstance(error, OutcomeUnknownError) or not isinstance(error, Exception):
            return {"id": job["id"], "error": f"the function did not finish: {message}"}
        return {"id": job["id"], "result": {**_build_text_result(message), "isError": True}}
    try:
        result = _encode_output(output)
        if len(encode_json(result).encode()) > MAX_BATCH_BYTES:
            return {"id": job["id"], "result": {}, "too_large": True}
    except Exception as error:
        return {"id": job["id"], "error": f"the function returned a value that cannot be encoded: {format_error(error)}"}
    return {"id": job["id"], "result": result}


def format_error(error: BaseException) -> str:
    """Returns the truncated message of error, as valid Unicode."""
    return (str(error) or type(error).__name__)[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()


def _encode_output(output: object) -> dict[str, Any]:
    if isinstance(output, str):
        return _build_text_result(output.encode(errors="replace").decode())
    text = pydantic_core.to_json(output, serialize_unknown=True, inf_nan_mode="strings").decode()
    result = _build_text_result(text)
    return {**result, "structuredContent": decode_json(text)} if text.startswith("{") else result


def _build_text_result(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}]}
