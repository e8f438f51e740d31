import re
from typing import Any

import coevo

SYSTEM = "Resolve the issue in this repository. Reply with one ```bash block at a time, and with none when done."


def solve(item: dict[str, Any]) -> str:
    messages = [{"role": "user", "content": item["problem_statement"]}]
    for _ in range(40):
        reply = coevo.complete(messages, system=SYSTEM, max_tokens=2048)
        command = re.search(r"```bash\n(.*?)```", reply, re.DOTALL)
        if not command:
            break
        output = coevo.tool("shell", command=command[1])["output"][-4000:]
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": output or "(no output)"}]
    return str(coevo.tool("shell", command="git add -A && git diff --cached HEAD")["output"])
