"""Tells an app whose agent framework calls a wrapped client, and has no hooks, that its agents count as one."""

from keelwatch.producers.sdk.notices import Notices
from keelwatch.scope import current

_FRAMEWORKS = {"Agents/": ("the OpenAI Agents SDK", "openai_agents"), "pydantic-ai/": ("Pydantic AI", "pydantic_ai")}

_notices = Notices()


def notice_framework(user_agent: str) -> None:
    """The hooks, and an app that names its agents itself, have put an agent in the context."""
    for label, (framework, method) in () if current.get().lineage else _FRAMEWORKS.items():
        if any(product.startswith(label) for product in user_agent.split()):
            _notices.say(
                f"{framework} calls a wrapped client, which reports all its agents as one, and none of its tool runs. "
                f"Call monitor.{method}() to tell them apart"
            )
