"""Describes a guest's exception by the guest's own frames, in the same words on every back end."""

from __future__ import annotations

_MOST_FRAMES = 20
_MOST_CHARACTERS = 4000

NO_NETWORK = (
    "a sandbox has no network. Ask a model with `coevo.chat`, or in the native sandbox at the address in "
    "`OPENAI_BASE_URL` or `ANTHROPIC_BASE_URL`. Call any other server from a tool in `tools.py`, through `[services]`"
)


def _frames(error: BaseException, root: str) -> list[tuple[str, int, str]]:
    """The file, line and function of each frame of the guest's, outermost first."""
    frames = []
    trace = error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        frames.append((code.co_filename, trace.tb_lineno, code.co_name))
        trace = trace.tb_next
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((str(error.filename), error.lineno or 0, ""))
    frames = [(path.removeprefix(root + "/"), line, name) for path, line, name in frames]
    return [frame for frame in frames if not frame[0].startswith(("/", "<frozen"))]


def _source(path: str, line: int) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.readlines()[line - 1].strip()[:200]
    except (OSError, IndexError, TypeError):
        return ""


def _headline(error: BaseException, root: str) -> str:
    try:
        text = str(error.msg if isinstance(error, SyntaxError) else error).replace(root + "/", "")
    except Exception:
        text = ""
    if len(text) > _MOST_CHARACTERS:
        text = text[:_MOST_CHARACTERS] + "[... cut ...]"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def arose_in(error: BaseException | None, file: str, causes: int = 5) -> bool:
    """Whether `error`, or one that led to it, passed through a file whose path ends with `file`."""
    if error is None or not causes:
        return False
    trace = error.__traceback__
    while trace and not trace.tb_frame.f_code.co_filename.endswith(file):
        trace = trace.tb_next
    return trace is not None or arose_in(error.__cause__ or error.__context__, file, causes - 1)


def summary(error: BaseException, root: str) -> str:
    """The exception and where it arose."""
    where = [f" ({path}, line {line})" for path, line, _ in _frames(error, root)[-1:]]
    return _headline(error, root) + "".join(where)


def traceback(error: BaseException, root: str, causes: int = 3) -> str:
    lines = []
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if cause is not None and causes:
        lines += [traceback(cause, root, causes - 1), "That led to another exception:\n"]
    frames = _frames(error, root)
    lines.append("Traceback (most recent call last):")
    if len(frames) > _MOST_FRAMES:
        lines.append(f"  [... {len(frames) - _MOST_FRAMES} frames cut ...]")
    for path, line, name in frames[-_MOST_FRAMES:]:
        lines.append(f'  File "{path}", line {line}' + (f", in {name}" if name else ""))
        if source := _source(f"{root}/{path}", line):
            lines.append(f"    {source}")
    lines.append(_headline(error, root))
    return "\n".join(lines) + "\n"
