"""The functions that a harness calls."""

from __future__ import annotations

from . import _host, _requests
from ._values import HostError, Ran, Reply, Response

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any, TypeAlias

    Prompt: TypeAlias = str | Sequence[Mapping[str, Any] | Reply]


def chat(
    messages: Prompt,
    *,
    system: str | None = None,
    model: str = "executor",
    max_tokens: int | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    stop: str | Sequence[str] | None = None,
    prefill: str | None = None,
    tools: Sequence[Mapping[str, Any]] | None = None,
    tool_choice: str | Mapping[str, Any] | None = None,
    response_format: Mapping[str, Any] | None = None,
) -> Reply:
    """Asks a granted model for one reply.

    A message is `{"role": ..., "content": ...}` or an earlier `Reply`; a string is one user message.
    The reply's text continues `prefill` and does not repeat it. A tool is `{"name", "description",
    "parameters"}`; answer a call of it with `{"role": "tool", "tool_call_id": ..., "content": ...}`.
    `tool_choice`, `response_format` and a `content` with `data:` images are as in OpenAI's API.
    """
    request = _requests.chat(
        messages,
        system=system,
        model=model,
        max_tokens=max_tokens,
        temperature=temperature,
        top_p=top_p,
        stop=stop,
        prefill=prefill,
        tools=tools,
        tool_choice=tool_choice,
        response_format=response_format,
    )
    return _host.current.chat(request)


def chat_many(prompts: Iterable[Prompt], **options: Any) -> list[Reply | HostError]:
    """Asks for replies in parallel, with the options of `chat`. A refused request has its error in the list."""
    if isinstance(prompts, str):
        prompts = [prompts]
    return _host.current.chat_many([_requests.chat(prompt, **options) for prompt in prompts])


def complete(prompt: Prompt, **options: Any) -> str:
    """The text of one reply, with the options of `chat`."""
    return chat(prompt, **options).text


def complete_many(prompts: Iterable[Prompt], **options: Any) -> list[str]:
    """The texts of `chat_many`. It raises the first refusal."""
    texts = []
    for reply in chat_many(prompts, **options):
        if isinstance(reply, HostError):
            raise reply
        texts.append(reply.text)
    return texts


def run(
    source: str | bytes,
    *,
    stdin: str = "",
    language: str = "python",
    files: Mapping[str, str] | None = None,
    limits: Mapping[str, float | str] | None = None,
) -> Ran:
    """Runs a program (a solver) as a script in a fresh sandbox, on the caller's fuel and time.

    `language` is `python`, or `wasi` for the bytes of a WASI command. `files` maps relative paths to
    texts. `limits` can lower `fuel`, `memory`, `seconds` and `output`, as in `{"seconds": 2}`. A
    solver that fails raises nothing: see the result's `status`.
    """
    return _host.current.run(_requests.run(source, stdin, language, files, limits))


def tool(name: str, /, **args: Any) -> Any:
    """Calls a tool that the task granted. Its arguments and its result are JSON values."""
    return _host.current.tool(_requests.text(name, "a tool's name"), args)


def request(
    service: str,
    path: str,
    *,
    method: str | None = None,
    params: Mapping[str, object] | None = None,
    json: object = None,
    text: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Sends an HTTP request to one of the task's `[services]`. Only `tools.py` and `verifier.py` may.

    The body is `json` or `text`. The method is POST if there is one, and else GET. A reply with a
    status such as 404 raises nothing: see its `ok`.
    """
    return _host.current.request(_requests.service(service, path, method, params, json, text, headers))


def note(text: object) -> None:
    """Adds a line to the trace."""
    _host.current.note(_requests.text(str(text), "a note"))
