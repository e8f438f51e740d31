"""The host calls of a coevo harness.

    import coevo

    def solve(item):
        return coevo.complete(item["question"], max_tokens=256)

Every native guest imports this package as it starts, so it imports nothing slow.
"""

from ._calls import chat, chat_many, complete, complete_many, note, run, tool
from ._host import Host, use
from ._values import Denied, Failed, HostError, Invalid, Ran, Reply, ToolCall, Usage

__all__ = [
    "Denied",
    "Failed",
    "Host",
    "HostError",
    "Invalid",
    "Ran",
    "Reply",
    "ToolCall",
    "Usage",
    "chat",
    "chat_many",
    "complete",
    "complete_many",
    "note",
    "run",
    "tool",
    "use",
]
