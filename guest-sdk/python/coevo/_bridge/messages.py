"""Anthropic's Messages API."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from .. import _calls
from .._values import Reply
from .common import Event, Json, image_part, named, new_id, refuse_fields, tool_spec, unsupported

_UNSUPPORTED = ["container", "mcp_servers"]
_STOP_REASONS = {"length": "max_tokens", "tool-calls": "tool_use", "filtered": "refusal"}
# The host keeps a model's own reasoning, and sends that back itself.
_REASONING_BLOCKS = ("thinking", "redacted_thinking")
_BYTES_PER_TOKEN = 4


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or [])


def _part(block: Json) -> Json:
    if block["type"] == "text":
        return block
    if block["type"] != "image":
        raise unsupported("a block", block["type"])
    source = block["source"]
    if source["type"] == "base64":
        return image_part(f"data:{source['media_type']};base64,{source['data']}")
    return image_part(source.get("url", ""))


def _messages(turn: Json) -> Iterator[Json]:
    """Each result of a tool is a message of its own, which comes before the rest of its turn."""
    parts = []
    calls = []
    has_results = False
    for block in _blocks(turn["content"]):
        if block["type"] == "tool_use":
            calls.append({"id": block["id"], "name": block["name"], "arguments": block["input"]})
        elif block["type"] == "tool_result":
            has_results = True
            content = [_part(inner) for inner in _blocks(block.get("content"))]
            if block.get("is_error"):
                content.insert(0, {"type": "text", "text": "The tool failed."})
            yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": content}
        elif block["type"] not in _REASONING_BLOCKS:
            parts.append(_part(block))
    if parts or calls or not has_results:
        yield {"role": turn["role"], "content": parts, "tool_calls": calls}


def _tool(tool: Json) -> Json:
    if tool.get("type") not in (None, "custom"):
        raise unsupported("a tool", tool["type"])
    return tool_spec(tool["name"], tool.get("description"), tool.get("input_schema"))


def _tool_choice(choice: Json | None) -> Any:
    if choice is None:
        return None
    return {"name": choice["name"]} if choice["type"] == "tool" else choice["type"].replace("any", "required")


def _content(reply: Reply) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text or not reply.tool_calls else []
    for call in reply.tool_calls:
        arguments = call.arguments if isinstance(call.arguments, dict) else {"arguments": call.arguments}
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    return blocks


def respond(body: Json, role: str) -> Json:
    refuse_fields(body, _UNSUPPORTED)
    messages = [message for turn in body["messages"] for message in _messages(turn)]
    prefill = None
    if messages and messages[-1]["role"] == "assistant" and not messages[-1]["tool_calls"]:
        prefill = "".join(part["text"] for part in messages.pop()["content"])
    schema = (body.get("output_config") or {}).get("format") or body.get("output_format")
    reply = _calls.chat(
        messages,
        system="\n\n".join(block["text"] for block in _blocks(body.get("system"))),
        model=role,
        max_tokens=body.get("max_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop_sequences"),
        prefill=prefill,
        tools=[_tool(tool) for tool in body.get("tools") or []],
        tool_choice=_tool_choice(body.get("tool_choice")),
        response_format=schema and {**schema, "strict": True},
    )
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": body.get("model", role),
        "content": _content(reply),
        "stop_reason": _STOP_REASONS.get(reply.finish, "end_turn"),
        "stop_sequence": None,
        "usage": {"input_tokens": reply.usage.input_tokens, "output_tokens": reply.usage.output_tokens},
    }


def stream(response: Json, body: Json) -> Iterator[Event]:
    usage = response["usage"]
    begun: Json = {**response, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 0}}
    yield named("message_start", message=begun)
    for index, block in enumerate(response["content"]):
        if block["type"] == "text":
            empty = {**block, "text": ""}
            delta = {"type": "text_delta", "text": block["text"]}
        else:
            empty = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield named("content_block_start", index=index, content_block=empty)
        yield named("content_block_delta", index=index, delta=delta)
        yield named("content_block_stop", index=index)
    yield named("message_delta", delta={"stop_reason": response["stop_reason"], "stop_sequence": None}, usage=usage)
    yield named("message_stop")


def count_tokens(body: Json) -> Json:
    """An estimate from the request's length, since the guest has no tokeniser of the model's."""
    return {"input_tokens": len(json.dumps(body)) // _BYTES_PER_TOKEN}
