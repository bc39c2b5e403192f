"""Whatever chooses the next action."""

from functools import cache
from typing import Any

from environments.common.plugins import Registry
from environments.policies.addresses import Vendor


@cache
def protocols() -> Registry[Any]:
    """The `ModelPolicy` for each protocol. Ours are listed, since aiohttp is slow to import."""
    built_in = {
        "openai": f"{__name__}.openai:OpenAIPolicy",
        "responses": f"{__name__}.responses:ResponsesPolicy",
        "anthropic": f"{__name__}.anthropic:AnthropicPolicy",
    }
    return Registry(
        "policies",
        f"{__name__}.model:ModelPolicy",
        built_in,
        key="protocol",
        reserved=("reference", "noop", "recorded"),
    )


def vendor_of(protocol: str) -> Vendor:
    vendor: Vendor = protocols()[protocol].vendor
    return vendor
