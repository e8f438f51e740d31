import re
from typing import Any

import coevo

# EVOLVE-BLOCK-START
INSTRUCTION = "Answer with one SQLite query."


def solve(item: dict[str, Any]) -> str:
    prompt = f"{item['schema']}\n\nHint: {item['evidence']}\nQuestion: {item['question']}"
    reply = coevo.complete(prompt, system=INSTRUCTION, max_tokens=256)
    fenced = re.findall(r"```[a-z]*\n(.*?)```", reply, re.DOTALL)
    return str(fenced[0]) if fenced else reply


# EVOLVE-BLOCK-END
