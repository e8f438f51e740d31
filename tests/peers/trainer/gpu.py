"""Times loading, generation and LoRA steps on a GPU, beside PyTorch with transformers and PEFT.

The model has Qwen2.5-7B's shape and random bf16 weights, which take 15 GB in a temporary folder.
LoRA has rank 16 on all linear layers. Each figure is from one trial, after a short warm-up.

    pip install torch transformers peft
    cargo build --release -p coevo-trainer --features cuda --example drive \\
      --config 'profile.release.package.candle-core.opt-level=3' \\
      --config 'profile.release.package.candle-nn.opt-level=3'
    python tests/peers/trainer/gpu.py

`--tiny` runs the same comparison on the CPU, with a tiny model and short texts, and needs no
`--features cuda`. It checks this script and the device code, and its times mean nothing.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import peft
import tokenizers
import torch
import transformers
from drive import OPTIMISER, Coevo, coevo, step, turn

RANK = 16
END_TOKEN = 0
MAX_LOSS_DIFFERENCE = 0.02
Tokens = list[int]


@dataclass
class Workload:
    device: str
    shape: dict[str, int]
    prompt: int
    reply: int
    decoded: int
    trajectories: list[int]


FULL = Workload(
    device="cuda",
    shape={
        "hidden_size": 3584,
        "intermediate_size": 18944,
        "num_hidden_layers": 28,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "vocab_size": 152064,
    },
    prompt=1500,
    reply=512,
    decoded=128,
    trajectories=[5000, 9000, 16000],
)
# The fused CPU kernels do not take heads of size 24, so coevo runs the code that it runs on a GPU.
TINY = Workload(
    device="cpu",
    shape={
        "hidden_size": 96,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "vocab_size": 512,
    },
    prompt=60,
    reply=20,
    decoded=8,
    trajectories=[200, 700],
)


def write_checkpoint(folder: Path, workload: Workload) -> None:
    """Random weights, and a tokenizer in which the word `7` is token 7."""
    torch.manual_seed(0)
    config = transformers.Qwen2Config(**workload.shape, tie_word_embeddings=False, eos_token_id=END_TOKEN)
    with torch.device(workload.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # The end token's logit is then never the highest, so every reply has its full length.
    model.lm_head.weight.data[END_TOKEN] = 0
    model.save_pretrained(folder, max_shard_size="4GB")
    vocabulary = {str(token): token for token in range(1, config.vocab_size)} | {"<end>": END_TOKEN}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<end>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")
    wrapped.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    wrapped.save_pretrained(folder)


class Program(Protocol):
    def prefill(self, prompts: list[Tokens]) -> None:
        """Computes the prompts, and keeps their keys and values."""

    def decode(self, prompts: list[Tokens], tokens: int) -> None:
        """Adds `tokens` tokens to each of the prompts that were just computed."""

    def start_training(self) -> None: ...

    def train(self, prompt: Tokens, replies: list[Tokens]) -> float:
        """Takes one supervised step, and gives its loss."""


def words(tokens: Tokens) -> str:
    return " ".join(map(str, tokens))


class Ours:
    def __init__(self, ask: Coevo) -> None:
        self.ask = ask
        self.adapter = ""
        # The first answer comes once the model has loaded.
        ask("chat", [])

    def prefill(self, prompts: list[Tokens]) -> None:
        self.decode(prompts, 1)

    def decode(self, prompts: list[Tokens], tokens: int) -> None:
        requests = [{"messages": turn(words(prompt), "")["messages"], "max_tokens": tokens} for prompt in prompts]
        for prompt, completion in zip(prompts, self.ask("chat", requests), strict=True):
            usage = completion["reply"]["usage"]
            assert (usage["input_tokens"], usage["output_tokens"]) == (len(prompt), tokens), usage

    def start_training(self) -> None:
        self.adapter = self.ask("start", {"rank": RANK, "alpha": RANK, "targets": ["all-linear"]})

    def train(self, prompt: Tokens, replies: list[Tokens]) -> float:
        turns = [turn(words(prompt), words(reply), ended=False) for reply in replies]
        report = self.ask("step", step(self.adapter, "Supervised", turns, [0.0] * len(turns)))
        assert report["updated"] and report["tokens"] == sum(map(len, replies)), report
        self.adapter = report["adapter"]
        return float(report["loss"])


class PyTorch:
    """Each method ends by reading a result, which waits for the GPU."""

    def __init__(self, folder: Path, device: str) -> None:
        self.device = device
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.bfloat16, attn_implementation="sdpa", device_map=device
        )
        self.cache: Any = None

    def next_tokens(self, tokens: list[Tokens]) -> Any:
        with torch.no_grad():
            inputs = torch.tensor(tokens, device=self.device)
            output = self.model(inputs, past_key_values=self.cache, use_cache=True, logits_to_keep=1)
        self.cache = output.past_key_values
        return output.logits.argmax(-1).tolist()

    def prefill(self, prompts: list[Tokens]) -> None:
        self.cache = None
        self.next_tokens(prompts)

    def decode(self, prompts: list[Tokens], tokens: int) -> None:
        latest = [prompt[-1:] for prompt in prompts]
        for _ in range(tokens):
            latest = self.next_tokens(latest)

    def start_training(self) -> None:
        self.cache = None
        torch.cuda.empty_cache()
        self.model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
        lora = peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear")
        self.model = peft.get_peft_model(self.model, lora).train()
        self.trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimiser = torch.optim.AdamW(self.trained, OPTIMISER["learning_rate"])

    def train(self, prompt: Tokens, replies: list[Tokens]) -> float:
        tokens = torch.tensor([prompt + reply for reply in replies], device=self.device)
        scored = len(replies[0])
        logits = self.model(tokens[:, :-1], use_cache=False, logits_to_keep=scored).logits
        loss = torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, -scored:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.trained, OPTIMISER["clip"])
        self.optimiser.step()
        self.optimiser.zero_grad()
        return float(loss.item())


@contextmanager
def gpu_memory(device: str) -> Iterator[list[float]]:
    """Fills a list with samples of the gigabytes in use on the first GPU, by any process."""
    samples: list[float] = []
    done = threading.Event()

    def watch() -> None:
        query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        while device == "cuda" and not done.wait(0.1):
            samples.append(float(subprocess.check_output(query)) * 2**20 / 1e9)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def measure(program: Program, workload: Workload, load_started: float) -> dict[str, float]:
    """One column of the table. Both programs get the same tokens."""
    column = {"Load, s": time.perf_counter() - load_started}
    rng = random.Random(0)

    def texts(count: int, length: int) -> list[Tokens]:
        return [rng.choices(range(1, workload.shape["vocab_size"]), k=length) for _ in range(count)]

    program.prefill(texts(2, workload.prompt))
    for batch in [1, 8, 64]:
        prompts = texts(batch, workload.prompt)
        started = time.perf_counter()
        program.prefill(prompts)
        prefilled = time.perf_counter()
        program.decode(prompts, workload.decoded)
        decoding_seconds = time.perf_counter() - prefilled
        if batch == 8:
            speed = batch * workload.prompt / (prefilled - started)
            column[f"Prefill, 8 prompts of {workload.prompt:,} tokens, tokens/s"] = speed
        column[f"Decode at batch {batch}, tokens/s"] = batch * workload.decoded / decoding_seconds

    program.start_training()
    # A new adapter changes nothing, so both programs should find the same loss.
    column["First loss"] = program.train(texts(1, workload.prompt)[0], texts(1, workload.reply))
    steps = {f"4 replies of {workload.reply} tokens to a prompt of {workload.prompt:,}": (workload.prompt, 4)}
    steps |= {f"{total:,} tokens": (total - workload.reply, 1) for total in workload.trajectories}
    with gpu_memory(workload.device) as samples:
        for name, (prompt_length, replies) in steps.items():
            started = time.perf_counter()
            program.train(texts(1, prompt_length)[0], texts(replies, workload.reply))
            column[f"Step: {name}, s"] = time.perf_counter() - started
    if samples:
        column["Peak memory in those steps, GB"] = max(samples)
    return column


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="check the script on the CPU")
    workload = TINY if parser.parse_args().tiny else FULL
    if workload.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device. Pass --tiny to check the script on the CPU.")

    with tempfile.TemporaryDirectory() as name:
        write_checkpoint(Path(name), workload)
        torch.cuda.empty_cache()
        started = time.perf_counter()
        with coevo(name, device=workload.device) as ask:
            ours = measure(Ours(ask), workload, started)
        started = time.perf_counter()
        theirs = measure(PyTorch(Path(name), workload.device), workload, started)

    device = torch.cuda.get_device_name() if workload.device == "cuda" else "CPU"
    print(f"| {device} | coevo | PyTorch {torch.__version__} |\n|---|---|---|")
    for row in ours:
        print(f"| {row} | {ours[row]:,.3f} | {theirs.get(row, float('nan')):,.3f} |")
    if not abs(ours["First loss"] - theirs["First loss"]) <= MAX_LOSS_DIFFERENCE:
        sys.exit("The two programs' losses differ.")


if __name__ == "__main__":
    main()
