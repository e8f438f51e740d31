"""Reads a log of `cargo test` and pytest, and prints the skipped tests, grouped by reason."""

import re
import sys
from collections import defaultdict
from pathlib import Path

# A line counts for the first of these that it matches.
SKIP_LINES = [
    # pytest, with `-rs --no-fold-skipped`.
    re.compile(r"^SKIPPED (?P<test>\S+\.py\b.*?)(?: - (?:Skipped: )?(?P<reason>.*))?$"),
    # `coevo_testkit::skip`. It may follow a part of a line that another thread printed.
    re.compile(r"SKIPPED (?P<test>\S+): (?P<reason>.*)"),
    # A Rust test marked `#[ignore]`.
    re.compile(r"^test (?P<test>.+?) \.\.\. ignored(?:, (?P<reason>.*))?$"),
]


def skips(log: str) -> dict[str, set[str]]:
    """The skipped tests, by reason."""
    found = defaultdict(set)
    for line in log.splitlines():
        for pattern in SKIP_LINES:
            if match := pattern.search(line):
                found[match["reason"] or "no reason was given"].add(match["test"])
                break
    return found


def summary(log: str) -> str:
    found = skips(log)
    lines = []
    for reason, tests in sorted(found.items()):
        lines.append(f"Skipped ({len(tests)}): {reason}")
        lines.extend(f"    {test}" for test in sorted(tests))
    count = len({test for tests in found.values() for test in tests})
    lines.append(f"Tests skipped, in whole or in part: {count}")
    return "\n".join(lines)


if __name__ == "__main__":
    print()
    print(summary(Path(sys.argv[1]).read_text(errors="replace")))
