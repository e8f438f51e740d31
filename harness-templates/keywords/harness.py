"""Names the intent of a request by its keywords, and asks the executor where they do not decide."""

import re
from typing import Any

import coevo

# Each (label, word) pair gives the label a vote when a request has the word.
KEYWORDS: list[tuple[str, str]] = [
    # EVOLVE-BLOCK-START
    # EVOLVE-BLOCK-END
]


def words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))


def ask_executor(text: str, labels: list[str]) -> set[str]:
    """The words of the executor's own answer."""
    instruction = f"Name the topic of the request. The topics are: {', '.join(labels)}."
    messages = [{"role": "system", "content": instruction}, {"role": "user", "content": f'"{text}"\nTopic?'}]
    return words(coevo.complete(messages, max_tokens=8))


def solve(item: dict[str, Any]) -> str:
    labels: list[str] = item["labels"]
    said = words(item["text"])
    # The words of a label's own name vote for it too.
    votes = {label: len(said & words(label)) for label in labels}
    for label, word in KEYWORDS:
        if label in votes and word.lower() in said:
            votes[label] += 1
    leaders = [label for label in labels if votes[label] == max(votes.values())]
    if len(leaders) == 1:
        return leaders[0]
    answer = ask_executor(item["text"], labels)
    return max(leaders, key=lambda label: len(answer & words(label)))
