from typing import Any

import coevo

# EVOLVE-BLOCK-START
INSTRUCTION = "<instruction>"


def solve(item: dict[str, Any]) -> str:
    prompt = "\n".join(f"{name}: {value}" for name, value in item.items())
    return coevo.complete(prompt, system=INSTRUCTION, max_tokens=256).strip()


# EVOLVE-BLOCK-END
