"""Whose fault a failure of the SDK is, and what to tell the user."""

import re

import tinker
from tinker import types

TOO_LONG = re.compile(r"context (length|window)|maximum (model|sequence) length", re.IGNORECASE)


class InputError(Exception):
    """A fault in the user's settings, which another attempt would not mend."""

    def __init__(self, cause: str, hint: str) -> None:
        super().__init__(cause)
        self.hint = hint


def describe(error: BaseException, base_url: str, has_key: bool) -> dict[str, str | None]:
    """`error` as one of coevo's own."""
    if isinstance(error, InputError):
        return {"kind": "input", "cause": str(error), "hint": error.hint}
    status = status_of(error)
    text = message(error)
    cause = f"{base_url} failed: {text}"
    if status in (401, 403) and not has_key:
        hint = "put the key in a variable, and name that in the model's `api_key_env`"
        return {"kind": "input", "cause": f"{base_url} was sent no key, and says: {text}", "hint": hint}
    if status in (401, 403) or type(error) is tinker.TinkerError:
        hint = "check the key in `TINKER_API_KEY`, or in the variable that `api_key_env` names"
        return {"kind": "input", "cause": f"the key does not work for {base_url}: {text}", "hint": hint}
    if status == 402:
        return {"kind": "outage", "cause": cause, "hint": "add credit to the account"}
    if is_refusal(error):
        return {"kind": "refused", "cause": cause, "hint": None}
    return {"kind": "outage", "cause": cause, "hint": "check the URL and the server's log; `coevo doctor` tests it"}


def unwrapped(error: BaseException) -> BaseException:
    return error.__cause__ if isinstance(error.__cause__, tinker.APIStatusError) else error


def status_of(error: BaseException) -> int | None:
    return getattr(unwrapped(error), "status_code", None)


def message(error: BaseException) -> str:
    # The SDK ends some messages with its own variables.
    return str(unwrapped(error)).split(" for self.request_id=")[0] or type(error).__name__


def is_of_request(error: BaseException) -> bool:
    """Whether the server blames the request."""
    return status_of(error) == 400 or getattr(error, "category", None) == types.RequestErrorCategory.User


def is_refusal(error: BaseException) -> bool:
    """A refusal is stored, so only a request that is too long counts as one."""
    return is_of_request(error) and bool(TOO_LONG.search(message(error)))
