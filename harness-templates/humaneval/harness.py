import re
from typing import Any

import coevo


def solve(item: dict[str, Any]) -> str:
    reply = coevo.complete(f"Write this function in full.\n\n```python\n{item['prompt']}```", max_tokens=768)
    fenced = re.findall(r"```[a-z]*\n(.*?)```", reply, re.DOTALL)
    return str(fenced[0]) if fenced else reply
