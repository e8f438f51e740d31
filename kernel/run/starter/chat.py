import json
from typing import Any

import coevo

# EVOLVE-BLOCK-START
INSTRUCTION = "<instruction>"


def solve(item: dict[str, Any]) -> str:
    messages = item.pop("<field>")
    context = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in item.items()]
    return coevo.complete(messages, system="\n".join([INSTRUCTION, *context]), max_tokens=256).strip()


# EVOLVE-BLOCK-END
