"""The benchmark's results as Markdown: true scores against executor calls, with 95% intervals."""

import math
import statistics
from collections.abc import Mapping, Sequence

from course import Course

# The 97.5th percentile of Student's t for 1 to 4 degrees of freedom, where the series below is poor.
SMALL_T = [12.706, 4.303, 3.182, 2.776]


def t_quantile(degrees: int) -> float:
    """The 97.5th percentile of Student's t, by the Cornish-Fisher series."""
    if degrees <= len(SMALL_T):
        return SMALL_T[degrees - 1]
    z = statistics.NormalDist().inv_cdf(0.975)
    terms = [z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384]
    return float(sum(term / degrees**power for power, term in enumerate(terms)))


def with_interval(values: Sequence[float], sign: str = "") -> str:
    mean = f"{statistics.fmean(values):{sign}.3f}"
    if len(values) < 2:
        return mean
    margin = t_quantile(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return f"{mean} ± {margin:.3f}"


def mean_at(courses: Sequence[Course], calls: int) -> float:
    return statistics.fmean(course.score_at(calls) for course in courses)


def calls_to_reach(courses: Sequence[Course], target: float, limit: int) -> int | None:
    """The fewest calls from which the mean true score stays at or above `target`, up to `limit`."""
    changes = {calls for course in courses for calls, _ in course.leaders if calls <= limit}
    reached = None
    for calls in sorted(changes, reverse=True):
        if mean_at(courses, calls) < target:
            break
        reached = calls
    return reached


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [header, *rows]]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def report(rows: Mapping[str, Sequence[Course]], baseline: str, limit: int) -> str:
    """The tables of one task. Every row has a course for each seed, in the same order."""
    points = [limit // 4, limit // 2, limit]
    columns = [f"{calls:,} calls" for calls in points]
    target = mean_at(rows[baseline], limit)

    scores = []
    differences = []
    for name, courses in rows.items():
        cells = [with_interval([course.score_at(calls) for course in courses]) for calls in points]
        policy_calls = [statistics.fmean(course.policy_calls_at(calls) for course in courses) for calls in points]
        scores.append([name, *cells, ", ".join(f"{mean:.0f}" for mean in policy_calls)])
        if name == baseline:
            continue
        pairs = list(zip(courses, rows[baseline], strict=True))
        cells = [with_interval([a.score_at(calls) - b.score_at(calls) for a, b in pairs], "+") for calls in points]
        reached = calls_to_reach(courses, target, limit)
        differences.append([name, *cells, "not reached" if reached is None else f"{reached:,}"])

    tables = [table(["True score", *columns, "Policy calls by then"], scores)]
    if differences:
        tables.append(table([f"Minus {baseline}, by seed", *columns, f"Calls to reach {target:.3f}"], differences))
    return "\n\n".join(tables)
