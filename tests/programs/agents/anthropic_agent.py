"""A support agent on Anthropic's SDK. It knows nothing of coevo, and asks with and without a stream."""

import anthropic

INSTRUCTIONS = "Answer the customer."
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [{"name": "lookup", "description": "Finds an order.", "input_schema": SCHEMA}]

client = anthropic.Anthropic()


def lookup(order):
    return f"order {order} is {'shipped' if order % 2 else 'lost'}"


def answer(question, streamed):
    messages = [{"role": "user", "content": question}]
    options = {"model": "claude-haiku-4-5", "max_tokens": 1024, "system": INSTRUCTIONS, "tools": TOOLS}
    while True:
        if streamed:
            with client.messages.stream(messages=messages, **options) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(messages=messages, **options)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": lookup(**call.input)} for call in calls]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def solve(item):
    [only] = {answer(item["question"], streamed) for streamed in (False, True)}
    return only
