"""Names the intent of a request, by showing the executor some solved examples."""

import re

import coevo

LABELS = ["weather", "music", "restaurant", "book", "movie"]

EXAMPLES: list[tuple[str, str]] = [
    # EVOLVE-BLOCK-START
    # EVOLVE-BLOCK-END
]

# Every request shares this start, so a local model computes it once.
SHARED = [{"role": "system", "content": f"Label each request with one word: {', '.join(LABELS)}."}]
for text, label in EXAMPLES:
    if label not in LABELS:
        raise ValueError(f"{label!r} is not one of {LABELS}")
    SHARED += [{"role": "user", "content": text}, {"role": "assistant", "content": label}]


def solve(item: dict[str, str]) -> str:
    reply = coevo.complete([*SHARED, {"role": "user", "content": item["text"]}], max_tokens=2)
    word = re.search(r"[a-z]+", reply.lower())
    return word[0] if word else ""
