#!/usr/bin/env python3
"""The smallest coding agent: it runs each shell command that its model asks for."""

import json
import os
import subprocess
import sys
import urllib.request

messages = [{"role": "user", "content": sys.stdin.read()}]
tools = [{"type": "function", "function": {"name": "shell"}}]
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
while True:
    body = json.dumps({"model": "its-own", "messages": messages, "tools": tools}).encode()
    with urllib.request.urlopen(urllib.request.Request(sys.argv[1] + "/chat/completions", body, headers)) as response:
        message = json.load(response)["choices"][0]["message"]
    messages.append(message)
    if "tool_calls" not in message:
        print(message["content"])
        break
    for call in message["tool_calls"]:
        ran = subprocess.run(json.loads(call["function"]["arguments"])["command"], shell=True, capture_output=True)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": (ran.stdout + ran.stderr).decode()})
