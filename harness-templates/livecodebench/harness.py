import re
from typing import Any

import coevo


def solve(item: dict[str, Any]) -> str:
    form = f"Complete this code:\n{item['starter_code']}" if item["function"] else "Read standard input, and print."
    reply = coevo.complete(f"{item['question']}\n\nSolve this in Python. {form}", max_tokens=4096)
    fenced = re.findall(r"```[a-z]*\n(.*?)```", reply, re.DOTALL)
    return str(fenced[-1]) if fenced else reply
