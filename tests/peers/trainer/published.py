"""Holds a published model to transformers: the log-probabilities of a reply to each of parity.py's conversations.

It needs what parity.py needs, and memory for the model in bf16.

    python tests/peers/trainer/published.py HuggingFaceTB/SmolLM3-3B
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from drive import coevo, turn
from huggingface_hub import snapshot_download
from parity import CONVERSATIONS, load_tokenizer, logprobs, prompt_tokens

REPLY = "The sum is 2, I think."
TOLERANCE = 1e-3


def load_in_f32(folder: Path) -> Any:
    """A model that computes in f32, and keeps each layer in bf16 while the others run."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)

    def widen(layer: Any, *_: Any) -> None:
        layer.float()

    def narrow(layer: Any, *_: Any) -> None:
        layer.bfloat16()

    for part in (model.model.embed_tokens, model.model.norm, model.lm_head):
        widen(part)
    for layer in model.model.layers:
        layer.register_forward_pre_hook(widen)
        layer.register_forward_hook(narrow)
    return model


def coevo_scores(name: str, conversation: dict[str, Any]) -> Any:
    settings = {"thinking": conversation["thinking"]} if "thinking" in conversation else {}
    asked = turn("", REPLY) | {"messages": conversation["messages"], "tools": conversation.get("tools", [])}
    with coevo(f"hf/{name}", **settings) as ask:
        return ask("score", [None, [asked]])[0]


def main() -> None:
    name = sys.argv[1]
    folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))
    tokenizer = load_tokenizer(folder)
    usable = [one for one in CONVERSATIONS if "tools" not in one or "tools" in tokenizer.chat_template]
    scores = [coevo_scores(name, one) for one in usable]
    model = load_in_f32(folder)
    reply = [*tokenizer.encode(REPLY, add_special_tokens=False), tokenizer.eos_token_id]
    for conversation, ours in zip(usable, scores, strict=True):
        prompt = prompt_tokens(tokenizer, conversation)
        difference = (torch.tensor(ours["logprobs"]) - logprobs(model, prompt, reply)).abs().max().item()
        print(f"a reply of {len(reply)} tokens to a prompt of {len(prompt)}: {difference:.1e}")
        assert ours["tokens"] == reply and difference < TOLERANCE


if __name__ == "__main__":
    main()
