"""Times one LoRA step on 512 tokens beside PyTorch with PEFT, on SmolLM2-135M and two threads.

The adapter has rank 8, and all but the short prompt carries a loss. Each side runs in a process of
its own, whose peak resident memory is read from Linux's /proc. A time is the best of three steps.

    pip install torch transformers peft
    cargo build --release -p coevo -p coevo-trainer --example drive
    python tests/peers/trainer/training.py [TARGET ...]
"""

import multiprocessing
import os
import sys
import time

from drive import OPTIMISER, SMOL, SMOL_REVISION, coevo, peak_megabytes, step, turn

TOKENS, STEPS = 512, 3
# With the chat template this is 32 tokens, and each word of the reply is one.
PROMPT, PROMPT_TOKENS = "Go.", 32
REPLY = " one two three four five six seven eight" * ((TOKENS - PROMPT_TOKENS) // 8)


def report(name: str, seconds: list[float], loss: float, pid: int) -> None:
    print(f"{name}: {min(seconds):.2f} s (worst {max(seconds):.2f}), {peak_megabytes(pid):.0f} MB, loss {loss:.4f}")


def ours(simd: str, targets: list[str]) -> None:
    with coevo(simd=simd) as ask:
        adapter, seconds, losses = ask("start", {"rank": 8, "alpha": 8, "targets": targets}), [], []
        for _ in range(STEPS):
            result = ask("step", step(adapter, "Supervised", [turn(PROMPT, REPLY, ended=False)], [0]))
            assert result["tokens"] == TOKENS - PROMPT_TOKENS and result["updated"]
            adapter = result["adapter"]
            seconds.append(ask.seconds)
            losses.append(result["loss"])
        report(f"coevo {simd}", seconds, losses[0], ask.process.pid)


def pytorch(dtype: str, targets: list[str]) -> None:
    import peft
    import torch
    import transformers

    torch.set_num_threads(2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL, revision=SMOL_REVISION)
    prompt = tokenizer.apply_chat_template(turn(PROMPT, "")["messages"], add_generation_prompt=True)["input_ids"]
    reply = tokenizer.encode(REPLY)
    assert (len(prompt), len(prompt + reply)) == (PROMPT_TOKENS, TOKENS)
    base = transformers.AutoModelForCausalLM.from_pretrained(SMOL, revision=SMOL_REVISION, dtype=dtype)
    modules = "all-linear" if targets == ["all-linear"] else targets
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=8, target_modules=modules))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser, seconds, losses = torch.optim.AdamW(trained, OPTIMISER["learning_rate"]), [], []
    for _ in range(STEPS):
        started = time.perf_counter()
        labels = torch.tensor([[-100] * len(prompt) + reply])
        loss = model(torch.tensor([prompt + reply]), labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, OPTIMISER["clip"])
        optimiser.step()
        optimiser.zero_grad()
        seconds.append(time.perf_counter() - started)
        losses.append(loss.item())
    report(f"PyTorch {dtype} {torch.backends.cpu.get_cpu_capability()}", seconds, losses[0], os.getpid())


def main() -> None:
    targets = sys.argv[1:] or ["q_proj", "v_proj"]
    for side, variant in [(ours, "avx512"), (pytorch, "float32"), (ours, "avx2"), (pytorch, "bfloat16")]:
        process = multiprocessing.Process(target=side, args=(variant, targets))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(1)


if __name__ == "__main__":
    main()
