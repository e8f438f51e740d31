"""Strict JSON, straight from the C accelerator: `json` imports `re`, which doubles a native start."""

from __future__ import annotations

import _json

from coevo import Invalid, Ran, Reply, Response, ToolCall, Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Decoding:
    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


_scan = _json.make_scanner(_Decoding)  # type: ignore[arg-type]


def loads(text: str) -> Any:
    """Reads JSON that the kernel wrote."""
    return _scan(text, 0)[0]


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's scalars and arrays, and tensors
        return value.tolist()
    if hasattr(type(value), "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, (Reply, Ran, Response, ToolCall, Usage)):
        return vars(value)
    raise TypeError(f"a value of type `{type(value).__name__}` has no JSON form")


def dumps(value: object) -> str:
    """Raises TypeError, ValueError or RecursionError for what JSON cannot hold."""
    encode = _json.make_encoder({}, _plain, _json.encode_basestring, None, ":", ",", False, False, False)
    text = "".join(encode(value, 0))
    return text if text.isascii() else text.encode(errors="replace").decode()


def argument(value: object) -> str:
    """A host call's argument as JSON."""
    try:
        return dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"an argument is not JSON: {error}") from None
