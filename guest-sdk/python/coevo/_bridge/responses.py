"""OpenAI's Responses API."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .. import _calls
from .._values import Invalid, Reply, ToolCall
from .common import (
    Event,
    Json,
    image_part,
    named,
    new_id,
    read_arguments,
    refuse_fields,
    tool_spec,
    unsupported,
    write_arguments,
)

_UNSUPPORTED = ["background", "conversation", "prompt", "top_logprobs"]
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "filtered": "content_filter"}
# A custom tool takes free text. The model is offered a function with that text as its one argument.
_CUSTOM_SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}

# The input and output items of each response so far, for `previous_response_id`.
_conversations: dict[str, list[Json]] = {}


def _part(part: Json) -> Json:
    if part["type"] in ("input_text", "output_text"):
        return {"type": "text", "text": part["text"]}
    if part["type"] == "input_image":
        return image_part(part.get("image_url") or "", part.get("detail"))
    raise unsupported("a part", part["type"])


def _content(content: Any) -> object:
    return [_part(part) for part in content] if isinstance(content, list) else content


def _items(body: Json) -> list[Json]:
    """The whole conversation that `body` asks about."""
    items = body.get("input") or []
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    previous = body.get("previous_response_id")
    if previous and previous not in _conversations:
        raise Invalid(f"`{previous}` is no response of this item's; nothing lasts from one item to the next")
    return [*(_conversations[previous] if previous else []), *items]


def _messages(items: list[Json]) -> list[Json]:
    messages: list[Json] = []
    for item in items:
        kind = item.get("type") or "message"
        if kind == "message":
            messages.append({"role": item["role"], "content": _content(item["content"]), "tool_calls": []})
        elif kind in ("function_call", "custom_tool_call"):
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "tool_calls": []})
            arguments = read_arguments(item["arguments"]) if kind == "function_call" else {"input": item["input"]}
            messages[-1]["tool_calls"].append({"id": item["call_id"], "name": item["name"], "arguments": arguments})
        elif kind in ("function_call_output", "custom_tool_call_output"):
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": _content(item["output"])})
        elif kind != "reasoning":
            raise unsupported("an input item", kind)
    return messages


def _tools(body: Json) -> dict[str, Json]:
    """The request's tools by name. One from a namespace bears that namespace's name."""
    tools = []
    for tool in body.get("tools") or []:
        is_namespace = tool["type"] == "namespace"
        tools += [{**inner, "namespace": tool["name"]} for inner in tool["tools"]] if is_namespace else [tool]
    for tool in tools:
        if tool["type"] not in ("function", "custom"):
            raise unsupported("a tool", tool["type"])
    return {tool["name"]: tool for tool in tools}


def _spec(tool: Json) -> Json:
    if tool["type"] == "function":
        return tool_spec(tool["name"], tool.get("description"), tool.get("parameters"))
    grammar = (tool.get("format") or {}).get("definition")
    words = [tool.get("description"), grammar and f"`input` must follow this grammar:\n{grammar}"]
    return tool_spec(tool["name"], "\n".join(filter(None, words)), _CUSTOM_SCHEMA)


def _call_item(call: ToolCall, tool: Json) -> Json:
    item = {"id": new_id("fc_"), "call_id": call.id, "name": call.name, "status": "completed"}
    if "namespace" in tool:
        item["namespace"] = tool["namespace"]
    if tool.get("type") != "custom":
        return {**item, "type": "function_call", "arguments": write_arguments(call)}
    text = call.arguments.get("input", "") if isinstance(call.arguments, dict) else call.arguments
    return {**item, "type": "custom_tool_call", "input": str(text)}


def _output(reply: Reply, tools: dict[str, Json]) -> list[Json]:
    output: list[Json] = []
    if reply.text or not reply.tool_calls:
        part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
        message = {"id": new_id("msg_"), "type": "message", "role": "assistant", "status": "completed"}
        output.append({**message, "content": [part]})
    return output + [_call_item(call, tools.get(call.name, {})) for call in reply.tool_calls]


def respond(body: Json, role: str) -> Json:
    refuse_fields(body, _UNSUPPORTED)
    items = _items(body)
    tools = _tools(body)
    reply = _calls.chat(
        _messages(items),
        system=body.get("instructions"),
        model=role,
        max_tokens=body.get("max_output_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        tools=[_spec(tool) for tool in tools.values()],
        tool_choice=body.get("tool_choice"),
        response_format=(body.get("text") or {}).get("format"),
    )
    cut_by = _INCOMPLETE_REASONS.get(reply.finish)
    usage = reply.usage
    response: Json = {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": 0,
        "model": body.get("model", role),
        "status": "incomplete" if cut_by else "completed",
        "incomplete_details": cut_by and {"reason": cut_by},
        "error": None,
        "output": _output(reply, tools),
        "parallel_tool_calls": True,
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": body.get("tools") or [],
        "text": body.get("text") or {"format": {"type": "text"}},
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }
    if body.get("store") is not False:
        _conversations[response["id"]] = items + response["output"]
    return response


def _item_events(index: int, item: Json) -> Iterator[Json]:
    place = {"output_index": index, "item_id": item["id"]}
    field = {"message": "content", "function_call": "arguments", "custom_tool_call": "input"}[item["type"]]
    empty = {**item, "status": "in_progress", field: type(item[field])()}
    yield {"type": "output_item.added", "output_index": index, "item": empty}
    if item["type"] == "message":
        [part] = item["content"]
        place["content_index"] = 0
        yield {"type": "content_part.added", **place, "part": {**part, "text": ""}}
        yield {"type": "output_text.delta", **place, "delta": part["text"], "logprobs": []}
        yield {"type": "output_text.done", **place, "text": part["text"], "logprobs": []}
        yield {"type": "content_part.done", **place, "part": part}
    else:
        yield {"type": f"{item['type']}_{field}.delta", **place, "delta": item[field]}
        yield {"type": f"{item['type']}_{field}.done", **place, "name": item["name"], field: item[field]}
    yield {"type": "output_item.done", "output_index": index, "item": item}


def stream(response: Json, body: Json) -> Iterator[Event]:
    begun: Json = {**response, "status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events: list[Json] = [{"type": "created", "response": begun}, {"type": "in_progress", "response": begun}]
    for index, item in enumerate(response["output"]):
        events += _item_events(index, item)
    events.append({"type": response["status"], "response": response})
    for number, event in enumerate(events):
        yield named("response." + event.pop("type"), sequence_number=number, **event)
