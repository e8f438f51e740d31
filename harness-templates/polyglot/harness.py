import re
from typing import Any

import coevo


def solve(item: dict[str, Any]) -> dict[str, str]:
    files = dict(item["files"])
    for path in [path for path in files if path != "Cargo.toml"]:
        shown = "\n".join(f"{name}:\n```\n{text}```" for name, text in files.items())
        reply = coevo.complete(f"{item['instructions']}\n\n{shown}\n\nWrite {path} in full.", max_tokens=4096)
        fenced = re.findall(r"```[a-z+]*\n(.*?)```", reply, re.DOTALL)
        files[path] = fenced[-1] if fenced else reply
    return files
