"""Holds coevo's local models to transformers, PEFT and TRL.

For SmolLM2 and a tiny random checkpoint of each family, it writes down what those libraries
compute and has the trainer's `references` test compare. Then it takes one optimiser step on each
side and loads coevo's adapter in PEFT. With --record it instead writes those of the test suite's
small cases that are missing.

    pip install torch transformers peft trl
    cargo build --release -p coevo -p coevo-trainer --example drive
    python tests/peers/trainer/parity.py
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
import trl
from datasets import Dataset
from drive import OPTIMISER, ROOT, SMOL, SMOL_REVISION, coevo, step, turn
from huggingface_hub import hf_hub_download, snapshot_download
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

RECORDED = ROOT / "trainer/src/tests/recorded"
RECORDED_YARN = ROOT / "trainer/src/tests/yarn.json"
SMOL3 = "HuggingFaceTB/SmolLM3-3B"
TEMPLATE = (
    "{% for message in messages %}\n  {% if message.content %}\n"
    "<|im_start|>{{ message.role | upper }}\n{{ message.content.strip() }}<|im_end|>\n  {% endif %}\n{% endfor %}\n"
    "{% if tools %}{{ tools | tojson(indent=1) }}{% endif %}<|im_start|>{{ enable_thinking }}\n"
)
LLAMA3_ROPE = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
# Like SmolLM3's, it prints tools as Python does, asks for calls in tags, and shows only a message's content.
CONTENT_TEMPLATE = (
    "{% if messages[0].role == 'system' %}{% set system = messages[0].content %}{% endif %}"
    "{{ strftime_now('%d %B %Y') }}{{ 'brief' in system }}\n"
    "{% for tool in (tools or [])[:] %}{{ tool | string }} in <tool_call>\n{% endfor %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "  {% generation %}\n{{ message.content }}<|im_end|>\n  {% endgeneration %}\n{% endfor %}"
    "<|im_start|>{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}"
)
# Like Mistral's, it writes calls as a list, and shows their ids.
LIST_TEMPLATE = (
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}{% for message in messages %}"
    "{% if message.tool_calls is defined %}[TOOL_CALLS]{% for call in message.tool_calls %}"
    "{{ (call.function | tojson)[:-1] }} {{ call.id }}{% endfor %}"
    "{% else %}[{{ message.tool_call_id }} {{ message.content }}]{% endif %}{% endfor %}"
)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
# The first are those of DeepSeek-R1-0528-Qwen3-8B.
YARN_SETTINGS: list[dict[str, Any]] = [
    YARN | {"attn_factor": 0.8782488562869419},
    YARN | {"attention_factor": 1.0, "beta_fast": 16, "beta_slow": 2, "truncate": False},
    YARN | {"factor": 40.0, "mscale": 1.0, "mscale_all_dim": 0.5, "original_max_position_embeddings": 64},
    {"type": "yarn", "factor": 2.0},
]


@dataclass
class Case:
    """A tiny checkpoint."""

    model_type: str
    settings: dict[str, Any]
    # Its real chat template: the name of one that TRL ships, or of a model on the hub.
    real_template: str
    # The template of the recorded case.
    template: str = TEMPLATE
    lora: dict[str, Any] = field(default_factory=dict)


TIED = {"tie_word_embeddings": True}
CASES = {
    "llama": Case("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA3_ROPE}}, "llama3_1"),
    "qwen2": Case("qwen2", TIED, "qwen2_5", lora={"target_modules": ["k_proj", "v_proj", "up_proj"]}),
    "qwen3": Case("qwen3", TIED, "qwen3", lora={"use_rslora": True}),
    "smollm3": Case("smollm3", {"no_rope_layers": [0, 1], "pad_token_id": None}, SMOL3, CONTENT_TEMPLATE),
    "mistral": Case("mistral", {"sliding_window": 512}, "mistral_v2", LIST_TEMPLATE),
    "yarn": Case(
        "qwen3",
        {"rope_parameters": YARN_SETTINGS[0] | {"rope_theta": 1e4, "original_max_position_embeddings": 1024}},
        "deepseekv3_v2",
    ),
}

PROMPT = "Name the intent of this request: will it rain in Zürich tomorrow?"
TURNS = [turn(PROMPT, "weather"), turn(PROMPT, "It is music."), turn("Say <no>.", "No", ended=False)]
ADVANTAGES = [0.75, -1.0, 0.25]
TEMPERATURE, LENGTH = 0.8, 16
GRPO = {"Clipped": {"low": 0.2, "high": 0.2, "average": {"FixedLength": LENGTH}}}

TOOL = {"name": "add", "description": "a < b & 'é'", "parameters": {"type": "object", "required": ["a"]}}
CALL = {"id": "call_0", "name": "add", "arguments": {"a": 1}}
CONVERSATIONS: list[dict[str, Any]] = [
    {"messages": [{"role": "user", "content": " Héllo 🌍\n\n  12345 "}]},
    {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "a"},
            {"role": "assistant", "content": "<think>\nhm\n</think>\n\nb"},
            {"role": "user", "content": "c"},
        ],
        "thinking": False,
    },
    {
        "messages": [
            {"role": "user", "content": "Add."},
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "content": "2", "tool_call_id": "call_0"},
        ],
        "tools": [TOOL],
    },
]


def real_template(name: str) -> str:
    if "/" in name:
        return Path(hf_hub_download(name, "chat_template.jinja")).read_text()
    return (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text()


def write_tiny(folder: Path, case: Case, template: str) -> None:
    """A random checkpoint in bf16 and several shards, as transformers saves it."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokens = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **tokens)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 272, "max_position_embeddings": 4096}
    config = transformers.AutoConfig.for_model(
        case.model_type, bos_token_id=256, eos_token_id=257, **sizes, **case.settings
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        weight.data.normal_(mean=float("norm" in name), std=0.15)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="40KB")
    tokenizer.save_pretrained(folder)


def load(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def load_tokenizer(folder: Path) -> Any:
    """The checkpoint's `tokenizer.json` as it stands. AutoTokenizer drops SmolLM2's rule for digits."""
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    automatic = transformers.AutoTokenizer.from_pretrained(folder)
    if str(automatic.backend_tokenizer.pre_tokenizer) != str(tokenizer.backend_tokenizer.pre_tokenizer):
        print(f"{folder.name}: AutoTokenizer splits by {automatic.backend_tokenizer.pre_tokenizer}")
        print(f"{folder.name}: the file splits by {tokenizer.backend_tokenizer.pre_tokenizer}")
    return tokenizer


def as_template_reads(message: dict[str, Any], template: str) -> dict[str, Any]:
    """A message as a caller of transformers must write it for this template."""

    def call_id(name: str) -> str:
        return hashlib.sha256(name.encode()).hexdigest()[:9] if "[TOOL_CALLS]" in template else name

    message = dict(message)
    calls = message.pop("tool_calls", [])
    functions = [{"name": call["name"], "arguments": call["arguments"]} for call in calls]
    if "<tool_call>" in template and "tool_calls" not in template:
        tagged = [f"<tool_call>\n{json.dumps(function, ensure_ascii=False)}\n</tool_call>" for function in functions]
        message["content"] = "\n".join(filter(None, [message["content"], *tagged]))
    elif calls:
        message["tool_calls"] = [
            {"id": call_id(call["id"]), "type": "function", "function": function}
            for call, function in zip(calls, functions, strict=True)
        ]
    if "tool_call_id" in message:
        message["tool_call_id"] = call_id(message["tool_call_id"])
    return message


def prompt_tokens(tokenizer: Any, conversation: dict[str, Any]) -> list[int]:
    messages = [as_template_reads(message, tokenizer.chat_template) for message in conversation["messages"]]
    options = {"enable_thinking": conversation["thinking"]} if "thinking" in conversation else {}
    tools = [{"type": "function", "function": tool} for tool in conversation.get("tools", [])] or None
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime(2024, 7, 26)
        return list(tokenizer.apply_chat_template(messages, tools, add_generation_prompt=True, **options)["input_ids"])


def tokenised(tokenizer: Any, one: dict[str, Any]) -> tuple[list[int], list[int]]:
    reply = tokenizer.encode(one["text"], add_special_tokens=False) + [tokenizer.eos_token_id] * one["ended"]
    return prompt_tokens(tokenizer, one), reply


def reply_logits(model: Any, prompt: list[int], reply: list[int]) -> Any:
    with torch.no_grad():
        return model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1].contiguous()


def logprobs(model: Any, prompt: list[int], reply: list[int], temperature: float = 1.0) -> Any:
    return (reply_logits(model, prompt, reply) / temperature).log_softmax(-1)[range(len(reply)), reply]


def trainer_settings(folder: Path) -> dict[str, Any]:
    return {"output_dir": str(folder), "use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": []}


def sft_loss(model: Any, tokenizer: Any, scratch: Path) -> Any:
    """TRL averages over a batch's tokens and coevo over each sample's, so each is a batch."""
    data = Dataset.from_list([{"input_ids": [1, 2]}])
    trainer = trl.SFTTrainer(model, trl.SFTConfig(**trainer_settings(scratch)), None, data, None, tokenizer)
    losses = []
    for prompt, reply in (tokenised(tokenizer, one) for one in TURNS):
        batch = {"input_ids": torch.tensor([prompt + reply]), "labels": torch.tensor([[-100] * len(prompt) + reply])}
        losses.append(trainer.compute_loss(model, batch | {"attention_mask": torch.ones_like(batch["labels"])}))
    return torch.stack(losses).mean()


def grpo_loss(model: Any, tokenizer: Any, scratch: Path, old: list[Any]) -> Any:
    settings = trl.GRPOConfig(
        loss_type="dr_grpo",
        scale_rewards="none",
        beta=0.0,
        epsilon=0.2,
        temperature=TEMPERATURE,
        max_completion_length=LENGTH,
        **trainer_settings(scratch),
    )
    data = Dataset.from_list([{"prompt": "unused"}])
    trainer = trl.GRPOTrainer(model, lambda **_: [], settings, data, processing_class=tokenizer)
    batch = {"advantages": torch.tensor(ADVANTAGES), "old_per_token_logps": trl.trainer.utils.pad(old)}
    pairs = [tokenised(tokenizer, one) for one in TURNS]
    for index, (part, side) in enumerate([("prompt", "left"), ("completion", "right")]):
        rows = [torch.tensor(pair[index]) for pair in pairs]
        batch[f"{part}_ids"] = trl.trainer.utils.pad(rows, padding_side=side)
        batch[f"{part}_mask"] = trl.trainer.utils.pad([torch.ones_like(row) for row in rows], padding_side=side)
    return trainer.compute_loss(model.eval(), batch)


def write_case(folder: Path, scratch: Path, lora: dict[str, Any]) -> None:
    """Adds a PEFT adapter to the checkpoint in `folder`, and what the libraries compute with it."""
    tokenizer = load_tokenizer(folder)
    pairs = [tokenised(tokenizer, one) for one in TURNS]
    base = load(folder)
    tensors = {"logits": reply_logits(base, *pairs[0])}
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", **lora))
    trained = {name.replace(".default", ""): weight for name, weight in model.named_parameters() if "lora_" in name}
    for weight in trained.values():
        weight.data.normal_(std=0.02)
    model.peft_config["default"].base_model_name_or_path = folder.name
    model.save_pretrained(folder / "adapter", save_embedding_layers=False)
    (folder / "adapter/README.md").unlink()
    tensors["adapted logits"] = reply_logits(model, *pairs[0])

    # Stale enough that some tokens are clipped on each side.
    old = [logprobs(model, *pair, TEMPERATURE) + 0.3 * torch.randn(len(pair[1])) for pair in pairs]
    drawn = [
        one | {"sampled": {"tokens": reply, "logprobs": before.tolist(), "temperature": TEMPERATURE}}
        for one, (_, reply), before in zip(TURNS, pairs, old, strict=True)
    ]
    steps = {}
    for name, loss, request in [
        ("sft", sft_loss(model, tokenizer, scratch), step("", "Supervised", TURNS, ADVANTAGES)),
        ("grpo", grpo_loss(model, tokenizer, scratch, old), step("", GRPO, drawn, ADVANTAGES)),
    ]:
        gradients = torch.autograd.grad(loss, list(trained.values()))
        tensors |= {f"{name} {key}": gradient.contiguous() for key, gradient in zip(trained, gradients, strict=True)}
        steps[name] = {"step": request, "loss": loss.item()}

    usable = [one for one in CONVERSATIONS if "tools" not in one or "tools" in tokenizer.chat_template]
    conversations = [one | {"tokens": prompt_tokens(tokenizer, one)} for one in usable]
    (folder / "expected.json").write_text(json.dumps({"conversations": conversations, "steps": steps}) + "\n")
    save_file(tensors, folder / "expected.safetensors")


def write_yarn(path: Path) -> None:
    """The frequencies and the scale that transformers makes of each of YaRN's settings."""
    lines = []
    for settings in YARN_SETTINGS:
        fields = {"head_dim": 32, "max_position_embeddings": 131072, "rope_theta": 1e6}
        config = transformers.AutoConfig.for_model("qwen3", rope_scaling=dict(settings), **fields)
        frequencies, scale = ROPE_INIT_FUNCTIONS["yarn"](config)
        written = {"model_type": "qwen3", "rope_scaling": settings, **fields}
        lines.append(json.dumps({"config": written, "frequencies": frequencies.tolist(), "scale": scale}))
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def check_export(folder: Path, scratch: Path) -> None:
    """Both sides take one AdamW step from the same adapter, and PEFT loads coevo's result."""
    tokenizer = load_tokenizer(folder)
    with coevo(str(folder), adapter=str(folder / "adapter")) as ask:
        start = ask("start", {"rank": 1, "alpha": 1, "targets": []})
        adapter = ask("step", step(start, "Supervised", TURNS, ADVANTAGES))["adapter"]
        ask("export", [adapter, str(scratch / "exported")])
        ours = torch.tensor(ask("score", [adapter, TURNS[:1]])[0]["logprobs"])
    pair = tokenised(tokenizer, TURNS[0])
    loaded = logprobs(PeftModel.from_pretrained(load(folder), scratch / "exported"), *pair)

    model = PeftModel.from_pretrained(load(folder), folder / "adapter", is_trainable=True)
    before, trained = logprobs(model, *pair), [weight for weight in model.parameters() if weight.requires_grad]
    sft_loss(model, tokenizer, scratch).backward()
    torch.nn.utils.clip_grad_norm_(trained, OPTIMISER["clip"])
    torch.optim.AdamW(trained, OPTIMISER["learning_rate"], weight_decay=OPTIMISER["weight_decay"]).step()
    in_peft, stepped, moved = ((ours - other).abs().max().item() for other in (loaded, logprobs(model, *pair), before))
    print(f"{folder.name}: in PEFT {in_peft:.1e}, against PyTorch's step {stepped:.1e}, which moved by {moved:.1e}")
    assert in_peft < 1e-3 and stepped < 1e-3 < moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--record", action="store_true", help="write the test suite's missing cases")
    record = parser.parse_args().record
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        cases = RECORDED if record else scratch / "cases"
        for name, case in CASES.items():
            if (cases / name).exists():
                continue
            write_tiny(cases / name, case, case.template if record else real_template(case.real_template))
            write_case(cases / name, scratch, {"r": 2, "lora_alpha": 5, "target_modules": "all-linear"} | case.lora)
        if record:
            if not RECORDED_YARN.exists():
                write_yarn(RECORDED_YARN)
            return
        files = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
        shutil.copytree(snapshot_download(SMOL, revision=SMOL_REVISION, allow_patterns=files), cases / "smollm2")
        write_case(cases / "smollm2", scratch, {"r": 8, "lora_alpha": 8, "target_modules": "all-linear"})

        test = "cargo test --release -p coevo -p coevo-trainer --lib references -- --nocapture"
        subprocess.run(test.split(), cwd=ROOT, env={**os.environ, "COEVO_REFERENCES": str(cases)}, check=True)
        for folder in sorted(cases.iterdir()):
            check_export(folder, scratch)


if __name__ == "__main__":
    main()
