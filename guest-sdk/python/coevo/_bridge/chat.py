"""OpenAI's Chat Completions API."""

from __future__ import annotations

from collections.abc import Iterator

from .. import _calls
from .._values import HostError, Invalid, Reply
from .common import Event, Json, new_id, read_arguments, refuse_fields, tool_spec, unsupported, write_arguments

_UNSUPPORTED = ["audio", "functions", "logit_bias", "logprobs", "web_search_options"]
_FINISH_REASONS = {"length": "length", "tool-calls": "tool_calls", "filtered": "content_filter"}
_MOST_CHOICES = 128


def _message(message: Json) -> Json:
    calls = []
    for call in message.get("tool_calls") or []:
        function = call["function"]
        calls.append({"id": call["id"], "name": function["name"], "arguments": read_arguments(function["arguments"])})
    return {**message, "tool_calls": calls}


def _tool(tool: Json) -> Json:
    if tool["type"] != "function":
        raise unsupported("a tool", tool["type"])
    function = tool["function"]
    return tool_spec(function["name"], function.get("description"), function.get("parameters"))


def _choice(index: int, reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text, "refusal": None}
    if reply.tool_calls:
        message["content"] = reply.text or None
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": write_arguments(call)}}
            for call in reply.tool_calls
        ]
    reason = _FINISH_REASONS.get(reply.finish, "stop")
    return {"index": index, "message": message, "logprobs": None, "finish_reason": reason}


def respond(body: Json, role: str) -> Json:
    refuse_fields(body, _UNSUPPORTED)
    count = body.get("n") or 1
    if not 1 <= count <= _MOST_CHOICES:
        raise Invalid(f"`n` must be from 1 to {_MOST_CHOICES}")
    results = _calls.chat_many(
        [[_message(message) for message in body["messages"]]] * count,
        model=role,
        max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop"),
        tools=[_tool(tool) for tool in body.get("tools") or []],
        tool_choice=body.get("tool_choice"),
        response_format=body.get("response_format"),
    )
    replies = []
    for result in results:
        if isinstance(result, HostError):
            raise result
        replies.append(result)
    read = sum(reply.usage.input_tokens for reply in replies)
    written = sum(reply.usage.output_tokens for reply in replies)
    return {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": 0,
        "model": body.get("model", role),
        "choices": [_choice(index, reply) for index, reply in enumerate(replies)],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def stream(response: Json, body: Json) -> Iterator[Event]:
    def chunk(*choices: Json, usage: Json | None = None) -> Event:
        return Event({**response, "object": "chat.completion.chunk", "choices": choices, "usage": usage})

    for choice in response["choices"]:
        delta = dict(choice["message"])
        if "tool_calls" in delta:
            delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(delta["tool_calls"])]
        yield chunk({"index": choice["index"], "delta": {"role": delta.pop("role")}, "finish_reason": None})
        yield chunk({"index": choice["index"], "delta": delta, "finish_reason": None})
        yield chunk({"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]})
    # This chunk has no choices, which would break a reader that has not asked for it.
    if (body.get("stream_options") or {}).get("include_usage"):
        yield chunk(usage=response["usage"])
    yield Event("[DONE]")
