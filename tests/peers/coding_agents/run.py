"""Has real coding agents propose an edit in coevo's sandbox, with the lines of docs/agent.md and a scripted policy.

    python tests/peers/coding_agents/run.py [claude] [codex] [opencode]

The agents must be on PATH. They run only inside the sandbox, which has no network.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[3]
sys.path.insert(0, str(CHECKOUT / "tests/support"))

from model_server import Json, ModelServer, tool_call  # noqa: E402

TASK = """goal = "Double the number."
harness = "prompt.md"
data = { path = "numbers.csv", inputs = ["n"], answer = "double" }
verifier.kind = "number"
"""
EDIT = "cat history/index.md && echo 'Double it.' > program/prompt.md && ./try"
# Each agent's tool for shell commands, and that tool's argument.
SHELLS = {"Bash": "command", "bash": "command", "exec_command": "cmd", "shell_command": "command"}
# opencode must read `/proc/self/maps`, which Landlock denies.
ISOLATIONS = {"claude": ["bubblewrap", "landlock"], "codex": ["bubblewrap", "landlock"], "opencode": ["bubblewrap"]}


def script(body: Json) -> str | Json:
    messages = body["messages"]
    if body["model"] == "executor":
        return str(2 * int(messages[-1]["content"]) if "Double it." in messages[0]["content"] else 0)
    shells = [tool["function"]["name"] for tool in body.get("tools", []) if tool["function"]["name"] in SHELLS]
    if not shells or any(message["role"] == "tool" for message in messages):
        return "I told it to double."
    return tool_call(shells[0], **{SHELLS[shells[0]]: EDIT, "description": "Edits the prompt"})


def propose(settings: str, isolation: str) -> str | None:
    """Why the agent with these settings did not make the edit, if it did not."""
    with tempfile.TemporaryDirectory() as folder, ModelServer(script) as server:
        Path(folder, "task.toml").write_text(TASK + settings)
        Path(folder, "prompt.md").write_text("Halve it.\n")
        Path(folder, "numbers.csv").write_text("n,double\n" + "".join(f"{n},{2 * n}\n" for n in range(1, 13)))
        flags = ["--method", "best-of-n", "--budget", "1", "--set", f"sandbox.isolation={isolation}", "--json"]
        models = ["--executor", server.model("executor"), "--policy", server.model("policy")]
        command = [str(CHECKOUT / "target/release/coevo"), "run", ".", *flags, *models]
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        server.shutdown()
    if ran.returncode:
        return ran.stderr
    answers = [one["content"] for body in server.requests for one in body["messages"] if one["role"] == "tool"]
    has_tried = any("status ok, score 1" in answer for answer in answers)
    return None if has_tried and json.loads(ran.stdout)["best"]["test"] == 1 else f"its shell said: {answers}"


def main() -> None:
    blocks = re.findall(r"```toml\n(.*?)```", (CHECKOUT / "docs/agent.md").read_text(), re.DOTALL)
    has_failed = False
    for agent in sys.argv[1:] or ISOLATIONS:
        [settings] = [block for block in blocks if f'"{agent}",' in block]
        for isolation in ISOLATIONS[agent]:
            fault = propose(settings, isolation)
            has_failed |= fault is not None
            print(f"{agent} under {isolation}: {fault or 'made the edit'}", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
