"""The harness's only view of the function. The kernel counts each call against `limits.calls`."""

from verifier import Fields, unshifted, value


def objective(x: object, y: object, *, item: Fields, options: Fields) -> float:
    return value(*unshifted(x, y, item, options))
