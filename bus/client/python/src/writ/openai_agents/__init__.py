"""The adapter for the OpenAI Agents SDK."""

from writ.openai_agents._agent import guard_agent
from writ.openai_agents._runner import GuardedRunner

__all__ = ["GuardedRunner", "guard_agent"]
