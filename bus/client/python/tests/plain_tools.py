"""Functions that a worker serves without a framework."""

import asyncio
from decimal import Decimal
from typing import Any

import writ

# Each call of transfer appends its job.
transfer_jobs = []


def echo(value: Any) -> Any:
    return value


async def transfer(amount: Decimal) -> str:
    await asyncio.sleep(0)
    transfer_jobs.append(writ.get_current_job())
    return f"transferred {amount!r}"


def finish_with(behaviour: str) -> object:
    match behaviour:
        case "exception":
            raise ValueError("invalid account \udc80")
        case "unknown":
            raise writ.OutcomeUnknownError("the bank did not respond")
        case "exit":
            raise SystemExit(1)
        case "large":
            return "x" * (5 << 20)
        case "nan":
            return {"ratio": float("nan")}
    return None


TOOLS = [writ.define_tool(echo, read_only=True), transfer, finish_with]
