import json
from typing import Any

import coevo

# EVOLVE-BLOCK-START
INSTRUCTION = "<instruction>"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def solve(item: dict[str, Any]) -> str:
    prompt = "\n".join(f"{name}: {as_text(value)}" for name, value in item.items())
    return coevo.complete(prompt, system=INSTRUCTION, max_tokens=256).strip()


# EVOLVE-BLOCK-END
