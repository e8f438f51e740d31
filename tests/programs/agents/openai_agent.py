"""A support agent on OpenAI's SDK. It knows nothing of coevo, and uses each way of asking in turn."""

import asyncio
import json

from openai import AsyncOpenAI, OpenAI
from pydantic import BaseModel

INSTRUCTIONS = "Answer the customer."
PARAMETERS = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
LOOKUP = {"name": "lookup", "description": "Finds an order.", "parameters": PARAMETERS}

client = OpenAI()


class Answer(BaseModel):
    status: str


def lookup(order):
    return f"order {order} is {'shipped' if order % 2 else 'lost'}"


def with_chat(question, streamed):
    messages = [{"role": "developer", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    options = {"model": "gpt-5-mini", "tools": [{"type": "function", "function": LOOKUP}], "top_p": 0.9}
    while True:
        if streamed:
            with client.chat.completions.stream(messages=messages, **options) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(messages=messages, **options).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = lookup(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def with_responses(question, streamed):
    responses = AsyncOpenAI(timeout=20).responses
    options = {"model": "gpt-5-mini", "instructions": INSTRUCTIONS, "tools": [{"type": "function", **LOOKUP}]}
    turn = {"input": question}
    while True:
        if streamed:
            async with responses.stream(**turn, **options) as stream:
                response = await stream.get_final_response()
        else:
            response = await responses.create(**turn, **options)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        results = [
            {"type": "function_call_output", "call_id": call.call_id, "output": lookup(**json.loads(call.arguments))}
            for call in calls
        ]
        turn = {"input": results, "previous_response_id": response.id}


def answer(question):
    drafts = {with_chat(question, streamed) for streamed in (False, True)}
    drafts |= {asyncio.run(with_responses(question, streamed)) for streamed in (False, True)}
    [draft] = drafts
    messages = [{"role": "user", "content": draft}]
    parsed = client.chat.completions.parse(model="cheap", messages=messages, response_format=Answer)
    return parsed.choices[0].message.parsed.status


def solve(item):
    return answer(item["question"])
