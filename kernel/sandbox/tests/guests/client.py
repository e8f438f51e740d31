"""Uses the bridge with only the standard library, as the vendors' clients do with theirs."""

import _socket
import asyncio
import http.client
import json
import os
import socket
import urllib.error
import urllib.request


def post(path, body, timeout=None):
    base = os.environ["ANTHROPIC_BASE_URL"] + "/v1" if path == "/messages" else os.environ["OPENAI_BASE_URL"]
    request = urllib.request.Request(base + path, json.dumps(body).encode())
    try:
        with urllib.request.urlopen(request, timeout=timeout) as response:
            return [response.status, response.read().decode()]
    except urllib.error.HTTPError as error:
        return [error.code, error.read().decode()]


def post_all(path, body, count):
    return [post(path, body) for _ in range(count)]


def bridge_address():
    host, port = os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://").split(":")
    return host, int(port)


async def post_without_blocking(body, timeout):
    """Gives up if nothing at all arrives for `timeout`, as httpx does."""
    reader, writer = await asyncio.open_connection(*bridge_address())
    data = json.dumps(body).encode()
    writer.write(b"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data))
    received = b""
    while chunk := await asyncio.wait_for(reader.read(4096), timeout):
        received += chunk
    return received.decode()


def ways_out(port):
    """Tries to have the bridge, or a socket beside it, lead to `port`. It gives how each try ended."""
    target = f"127.0.0.1:{port}"

    def through_bridge(method, path, host=target):
        connection = http.client.HTTPConnection(*bridge_address())
        connection.request(method, path, headers={"Host": host})
        return connection.getresponse().status

    def reconnect():
        connection = socket.create_connection(bridge_address())
        connection.connect(("127.0.0.1", port))

    image = {"type": "image_url", "image_url": {"url": f"http://{target}/a.png"}}
    tries = {
        "proxy": lambda: through_bridge("GET", f"http://{target}/"),
        "tunnel": lambda: through_bridge("CONNECT", target),
        "host": lambda: through_bridge("POST", "/v1/files"),
        "image": lambda: post("/chat/completions", {"messages": [{"role": "user", "content": [image]}]})[0],
        "hosted tool": lambda: post("/responses", {"input": "a", "tools": [{"type": "mcp", "server_url": target}]})[0],
        "socket": lambda: socket.create_connection(("127.0.0.1", port)),
        "unpatched": lambda: _socket.socket().connect(("127.0.0.1", port)),
        "reconnect": reconnect,
    }
    endings = {}
    for name, attempt in tries.items():
        try:
            endings[name] = attempt()
        except OSError:
            endings[name] = "refused"
    return endings
