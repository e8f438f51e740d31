"""Checks a packing within a tolerance and again exactly, and draws it."""

import math
from fractions import Fraction
from itertools import combinations
from typing import Any

Fields = dict[str, Any]
Circle = tuple[float, float, float]

COUNT = 26
# More than the rounding error of any distance within the square.
ROUNDING = 1e-15


def read(output: Any) -> list[Circle]:
    """The circles of `(centers, radii, total)`. The total is only a claim, and is never read."""
    try:
        centers, radii, *_ = output
        circles = [(x, y, radius) for (x, y), radius in zip(centers, radii, strict=True)]
    except (TypeError, ValueError):
        raise ValueError("the result must be (centers, radii, total), with a radius for each centre (x, y)") from None
    if len(circles) != COUNT:
        raise ValueError(f"there are {len(circles)} circles, and there must be {COUNT}")
    for i, circle in enumerate(circles):
        if not all(type(number) in (int, float) and math.isfinite(number) for number in circle):
            raise ValueError(f"circle {i} is not three finite numbers")
        if circle[2] < 0:
            raise ValueError(f"circle {i} has a negative radius")
    return circles


def worst_fault(circles: list[Circle]) -> tuple[float, str]:
    """The depth of the deepest overlap, with a wall or a circle, and which it is."""
    faults = [(r - min(x, y, 1 - x, 1 - y), f"circle {i} leaves the square") for i, (x, y, r) in enumerate(circles)]
    for (i, a), (j, b) in combinations(enumerate(circles), 2):
        faults.append((a[2] + b[2] - math.dist(a[:2], b[:2]), f"circles {i} and {j} overlap"))
    return max(faults)


def strictly_valid(circles: list[Circle]) -> bool:
    """Whether the packing holds at zero tolerance, in rational arithmetic."""
    exact = [(Fraction(x), Fraction(y), Fraction(r)) for x, y, r in circles]
    inside = all(r <= min(x, y, 1 - x, 1 - y) for x, y, r in exact)
    return inside and all(
        (r + s) ** 2 <= (x - u) ** 2 + (y - v) ** 2 for (x, y, r), (u, v, s) in combinations(exact, 2)
    )


def drawing(circles: list[Circle], caption: str) -> str:
    shapes = (f'<circle cx="{500 * x:.1f}" cy="{500 * (1 - y):.1f}" r="{500 * r:.1f}"/>' for x, y, r in circles)
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="-10 -10 520 545" style="background:white">\n'
        f'<text y="523" font-family="sans-serif" font-size="12">{caption}</text>\n'
        '<rect width="500" height="500" fill="none" stroke="black"/>\n'
        f'<g fill="#cfe3f5" stroke="#1f5f99">{"".join(shapes)}</g>\n</svg>\n'
    )


def score(item: Fields, output: object, *, options: Fields) -> Fields:
    circles = read(output)
    depth, fault = worst_fault(circles)
    strict = strictly_valid(circles)
    if not strict and (depth > options["tolerance"] or options["tolerance"] == 0):
        raise ValueError(f"{fault} by {max(depth, ROUNDING):.3g}")

    total = math.fsum(r for _, _, r in circles)
    # What is left once every radius gives up the deepest overlap.
    strict_total = total if strict else math.fsum(max(0, r - depth - ROUNDING) for _, _, r in circles)
    check = "valid at zero tolerance" if strict else f"not valid at zero tolerance, {strict_total:.9f} once shrunk"
    caption = f"Sum of radii {total:.9f}: {check}."
    return {
        "score": total / options["divisor"],
        "feedback": caption,
        "sum_radii": total,
        "strictly_valid": strict,
        "strict_sum_radii": strict_total,
        "artifacts": {"packing.svg": drawing(circles, caption)},
    }
