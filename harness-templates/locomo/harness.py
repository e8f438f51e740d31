from typing import Any

import coevo


def solve(item: dict[str, Any]) -> str:
    turns = [f"[{s['date']}] {turn['role']}: {turn['content'][:600]}" for s in item["history"] for turn in s["turns"]]
    words = set(item["question"].lower().split())
    closest = sorted(turns, key=lambda turn: -len(words & set(turn.lower().split())))[:12]
    prompt = "\n".join([*closest, "", item["question"]])
    return coevo.complete(prompt, system="Answer in a few words.", max_tokens=64)
