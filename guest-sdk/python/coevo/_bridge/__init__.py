"""The bridge: OpenAI's and Anthropic's chat APIs, served inside a guest and answered by host calls.

It runs in the guest's own process, so it is not trusted and opens nothing: whatever it asks, the guest could have asked
through `coevo.chat`. `server` speaks HTTP, and `chat`, `responses` and `messages` each translate one API.

Every native guest imports this file as it starts, so it imports nothing.
"""

HOST = "127.0.0.1"


def url(port: int) -> str:
    return f"http://{HOST}:{port}"


def variables(port: int, key: str) -> "dict[str, str]":
    """The environment variables that lead the vendors' clients to the bridge."""
    return {
        "OPENAI_BASE_URL": url(port) + "/v1",
        "OPENAI_API_BASE": url(port) + "/v1",
        "OPENAI_API_KEY": key,
        "ANTHROPIC_BASE_URL": url(port),
        "ANTHROPIC_API_KEY": key,
    }
