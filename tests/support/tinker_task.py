"""A task on which a tiny random policy can be trained, and what two of its runs must have in common."""

import json
import shutil
from pathlib import Path
from string import ascii_lowercase
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
TINY_QWEN3 = CHECKOUT / "trainer/src/tests/recorded/qwen3"
MODEL = "tiny/qwen3"

TEMPLATE = """\
{% if tools %}{{ tools | map(attribute="function") | map(attribute="name") | join(" ") }}{% endif %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}{% for call in message.tool_calls %}
<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}
<|im_start|>assistant
{{ "" }}"""

HARNESS = """\
# EVOLVE-BLOCK-START
NOTE = ""
# EVOLVE-BLOCK-END


def solve(item):
    return NOTE
"""

# Any text is a valid edit and has a score of its own, so the samples of a group differ in their rewards.
VERIFIER = """\
import zlib


def score(item, output):
    return zlib.crc32(output.encode()) / 2**32
"""

TASK = f"""\
goal = "Write a note."
harness = "harness.py"
data = {{ train = 1, validation = 1, test = 0 }}
verifier = {{ kind = "script", range = [0, 1] }}
grants.models = []

[search]
edit = "block"
repairs = 0
budget = 16

[search.prompt]
environment = false
system = "Be brief."
edit = "Write a note. {{{{ directive }}}}"
wrap = "NOTE = {{{{ reply | quote }}}}"
stop = {json.dumps(list(ascii_lowercase))}
max_tokens = 16

[search.evo2]
sentence_tokens = 16
learning_rate = 0.01
reflect_prompt = "Judge the note."
describe_prompt = "Describe the note."

[search.pacevolve]
group = 4
k = 2
ideas = 2
sentence_tokens = 16
learning_rate = 0.01
ideas_prompt = "Give an idea."
select_prompt = "Choose an idea."

[models.policy]
tokenizer = "tokenizer"
prices = {{ input = 1, output = 2, train = 4 }}
"""


def write_task(folder: Path, base_url: str) -> None:
    tokenizer = folder / "tokenizer"
    tokenizer.mkdir(parents=True)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(TINY_QWEN3 / name, tokenizer)
    (tokenizer / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "harness.py").write_text(HARNESS)
    (folder / "verifier.py").write_text(VERIFIER)
    (folder / "task.toml").write_text(f'{TASK}name = "tinker/{MODEL}@{base_url}"\n')


def outcome(run: Path) -> dict[str, Any]:
    """What an interrupted run shares with an unbroken one. It may have paid more, and its state has another name."""
    result = json.loads((run / "result.json").read_text())
    del result["training"]["remote_state"]
    shared = {key: result[key] for key in ["status", "proposals", "best", "training", "mean_reward"]}
    weights = (run / "adapter/adapter_model.safetensors").read_bytes()
    return {**shared, "steps": result["receipt"]["steps"], "weights": weights}
