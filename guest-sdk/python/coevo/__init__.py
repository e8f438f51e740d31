"""The host calls of a coevo harness, and the functions that improve one.

    import coevo

    def solve(item):
        return coevo.complete(item["question"], max_tokens=256)

Every native guest imports this package as it starts, so it imports nothing slow. `optimize`, `evaluate` and `load` are
imported on first use. They work only outside a sandbox, and so are not in `__all__`.
"""

from ._calls import chat, chat_many, complete, complete_many, note, request, run, tool
from ._host import Host, use
from ._values import Denied, Failed, HostError, Invalid, Ran, Reply, Response, ToolCall, Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api import evaluate as evaluate
    from ._api import load as load
    from ._api import optimize as optimize
    from ._api.results import Evaluation as Evaluation
    from ._api.results import Event as Event
    from ._api.results import Gain as Gain
    from ._api.results import Result as Result
    from ._errors import Error as Error
    from ._errors import HarnessFailed as HarnessFailed
    from ._errors import InputError as InputError
    from ._errors import Unavailable as Unavailable
    from .live import Harness as Harness
else:
    _LAZY = {
        "._api": ["evaluate", "load", "optimize"],
        "._api.results": ["Evaluation", "Event", "Gain", "Result"],
        "._errors": ["Error", "HarnessFailed", "InputError", "Unavailable"],
        ".live": ["Harness"],
    }

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                import importlib

                return getattr(importlib.import_module(module, __name__), name)
        raise AttributeError(f"module 'coevo' has no attribute '{name}'")


__all__ = [
    "Denied",
    "Failed",
    "Host",
    "HostError",
    "Invalid",
    "Ran",
    "Reply",
    "Response",
    "ToolCall",
    "Usage",
    "chat",
    "chat_many",
    "complete",
    "complete_many",
    "note",
    "request",
    "run",
    "tool",
    "use",
]
