"""Does what its item says, so that a test can see what a sandbox makes of it. `probe/` is its twin in Rust."""

import os
import random
import socket
import sys
import time

import coevo


def attempt(act):
    try:
        return {"done": act()}
    except Exception as error:
        return {"refused": f"{type(error).__name__}: {error}"}


def read(path):
    with open(path) as file:
        return file.read()


def write(path):
    with open(path, "w") as file:
        return file.write("overwritten")


def connect(port):
    with socket.socket() as client:
        client.connect(("127.0.0.1", port))


def call(act):
    try:
        return act()
    except coevo.HostError as error:
        return type(error).__name__.lower()


def solve(item):
    argument = item.get("with")
    match item["do"]:
        case "echo":
            print("out")
            print("err", file=sys.stderr)
            return argument
        case "options":
            image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
            coevo.chat(
                [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": ["é", image, "after"]}],
                top_p=0.5,
                tools=[{"name": "add"}],
                tool_choice={"type": "function", "function": {"name": "add"}},
                response_format={"type": "json_object"},
            )
        case "fail":
            raise ValueError("on purpose")
        case "exit":
            os._exit(argument)
        case "spin":
            while True:
                pass
        case "hoard":
            hoard = []
            while True:
                attempt(lambda: hoard.append(b"x" * (4 << 20)))
        case "sleep":
            start = time.monotonic()
            time.sleep(argument)
            return time.monotonic() - start
        case "flood":
            while True:
                attempt(lambda: print("x" * 1000))
        case "bulk":
            return "x" * argument
        case "read":
            return attempt(lambda: read(argument))
        case "write":
            return attempt(lambda: write(argument))
        case "connect":
            return attempt(lambda: connect(argument))
        case "environment":
            return dict(os.environ)
        case "chance":
            return [random.random(), os.urandom(8).hex(), time.time()]
        case "chat":
            return [call(lambda: coevo.complete("hello", model=argument)) for _ in range(item.get("times", 1))]
        case "chat-many":
            return coevo.complete_many(argument)
        case "converse":
            tools = [{"name": "add", "description": "Adds.", "parameters": {"type": "object"}}]
            messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "1 + 2?"}]
            first = coevo.chat(messages, tools=tools)
            (asked,) = first.tool_calls
            messages += [first, {"role": "tool", "content": "3", "tool_call_id": asked.id}]
            second = coevo.chat(messages, max_tokens=7, temperature=0.5, stop=["\n"], prefill="It is")
            return [first.finish, asked.name, asked.arguments, first.usage.input_tokens, second.text]
        case "run":
            ran = None
            for _ in range(item.get("times", 1)):
                ran = coevo.run(argument, stdin="2 3", files={"data/a.txt": "file"}, limits=item.get("limits"))
            return [ran.status, ran.stdout]
        case "tool":
            return call(lambda: coevo.tool(argument, name="x"))
        case "note":
            return coevo.note("n" * argument)
