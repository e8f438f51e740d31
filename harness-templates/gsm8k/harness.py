from typing import Any

import coevo

# EVOLVE-BLOCK-START
INSTRUCTION = "Solve the problem. End with the answer."


def solve(item: dict[str, Any]) -> str:
    return coevo.complete(item["question"], system=INSTRUCTION, max_tokens=256)


# EVOLVE-BLOCK-END
