import re
from typing import Any

import coevo


def solve(item: dict[str, Any]) -> str:
    reply = coevo.complete(item["prompt"], system="Write only the missing code, in one code block.", max_tokens=1024)
    fenced = re.findall(r"```[a-z]*\n(.*?)```", reply, re.DOTALL)
    return str(fenced[0]) if fenced else reply
