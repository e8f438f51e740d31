"""The host calls of a WebAssembly guest, through the bindings that componentize-py generates."""

from collections.abc import Callable
from typing import Any

from coevo import Denied, Failed, Host, HostError, Invalid, Ran, Reply, Response, ToolCall, Usage
from componentize_py_types import Err
from wit_world.imports import calls, types

from . import codec

_ERRORS = {types.Error_Denied: Denied, types.Error_Invalid: Invalid, types.Error_Failed: Failed}


def _error(error: Any) -> HostError:
    return _ERRORS.get(type(error), HostError)(error.value)


def _call(function: Callable[..., Any], *args: object) -> Any:
    try:
        return function(*args)
    except Err as refusal:
        error = refusal.value
    raise _error(error)


def _word(case: Any) -> str:
    """A variant's case as WIT spells it: `Status_OutOfFuel` is `out-of-fuel`."""
    name = type(case).__name__.partition("_")[2]
    return str(case.value) if name == "Other" else "".join("-" * c.isupper() + c for c in name)[1:].lower()


def _with_extra(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    """A record's `fields`, with those that have these `names` moved into its `extra`."""
    extra = {name: fields.pop(name) for name in names if name in fields}
    fields["extra"] = codec.argument(extra) if extra else None
    return fields


def _message(message: dict[str, Any]) -> Any:
    asked = [types.ToolCall(c["id"], c["name"], codec.argument(c["arguments"]), None) for c in message["tool_calls"]]
    return types.Message(**_with_extra({**message, "tool_calls": asked}, "images"))


def _chat(request: dict[str, Any]) -> Any:
    messages = [_message(message) for message in request["messages"]]
    tools = [
        types.ToolSpec(t["name"], t["description"], codec.argument(t["parameters"]), None) for t in request["tools"]
    ]
    fields = {**request, "messages": messages, "tools": tools}
    return types.ChatRequest(**_with_extra(fields, "top_p", "tool_choice", "response_format"))


def _reply(reply: Any) -> Reply:
    asked = [ToolCall(call.id, call.name, codec.loads(call.arguments)) for call in reply.tool_calls]
    usage = Usage(reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.estimated)
    return Reply(reply.text, _word(reply.finish), asked, usage)


class WitHost(Host):
    def chat(self, request: dict[str, Any]) -> Reply:
        return _reply(_call(calls.chat, _chat(request)))

    def chat_many(self, requests: list[dict[str, Any]]) -> list[Reply | HostError]:
        results = calls.chat_many([_chat(request) for request in requests])
        return [_error(result.value) if isinstance(result, Err) else _reply(result.value) for result in results]

    def run(self, request: dict[str, Any]) -> Ran:
        fields = {"files": list(request["files"].items()), "limits": types.Limits(**request["limits"], extra=None)}
        ran = _call(calls.run, types.RunRequest(**{**request, **fields}, extra=None))
        return Ran(_word(ran.status), ran.stdout, ran.stderr)

    def tool(self, name: str, args: dict[str, Any]) -> Any:
        return codec.loads(_call(calls.tool, name, codec.argument(args)))

    def request(self, request: dict[str, Any]) -> Response:
        pairs = {"query": list(map(tuple, request["query"])), "headers": list(request["headers"].items())}
        reply = _call(calls.request, types.ServiceRequest(**{**request, **pairs}, extra=None))
        return Response(reply.status, reply.text, dict(reply.headers))

    def note(self, text: str) -> None:
        calls.note(text)
