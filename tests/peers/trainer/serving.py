"""Times coevo's local models beside llama-server, on SmolLM2-135M and two threads.

Scoring answers 100 requests with a 20-example prompt that neither side has seen. Decoding writes 8
replies at once. The sides take turns, and each figure is the best of the trials.

    cargo build --release -p coevo -p coevo-trainer --example drive
    python tests/peers/trainer/serving.py speed SNIPS.jsonl LLAMA_SERVER F16.gguf bf16
    python tests/peers/trainer/serving.py speed SNIPS.jsonl LLAMA_SERVER Q8_0.gguf int8
    python tests/peers/trainer/serving.py accuracy SNIPS.jsonl
"""

import argparse
import json
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from drive import Coevo, coevo

SYSTEM = "You are a helpful assistant."
SHOTS, ITEMS, BATCH, LENGTH = 20, 100, 8, 48

Records = list[dict[str, str]]
# Answers prompts, given a prefill, a token limit and stop strings, with texts and token counts.
Engine = Callable[[list[str], str, int, list[str]], list[tuple[str, int]]]


def ours(ask: Coevo) -> Engine:
    def answer(prompts: list[str], prefill: str, limit: int, stop: list[str]) -> list[tuple[str, int]]:
        system, options = {"role": "system", "content": SYSTEM}, {"prefill": prefill, "max_tokens": limit, "stop": stop}
        requests = [{"messages": [system, {"role": "user", "content": prompt}], **options} for prompt in prompts]
        return [(one["reply"]["text"], one["reply"]["usage"]["output_tokens"]) for one in ask("chat", requests)]

    return answer


@contextmanager
def llama(program: str, model: str, slots: int) -> Iterator[Engine]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def complete(body: dict[str, Any]) -> tuple[str, int]:
        data = json.dumps({"temperature": 0, "samplers": ["temperature"], "cache_prompt": True, **body}).encode()
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/completion", data) as response:
            reply = json.load(response)
        return reply["content"], reply["tokens_predicted"]

    def answer(prompts: list[str], prefill: str, limit: int, stop: list[str]) -> list[tuple[str, int]]:
        template = "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n{}"
        bodies = [
            {"prompt": template.format(SYSTEM, one, prefill), "n_predict": limit, "stop": stop} for one in prompts
        ]
        with ThreadPoolExecutor(slots + 1) as pool:
            return list(pool.map(complete, bodies))

    flags = f"--host 127.0.0.1 --port {port} --threads 2 --parallel {slots} --ctx-size {slots * 768} --log-disable"
    with subprocess.Popen([program, "--model", model, *flags.split()]) as server:
        try:
            while server.poll() is None:
                with suppress(OSError):
                    answer(["Ready?"], "", 1, [])
                    break
                time.sleep(0.2)
            yield answer
        finally:
            server.terminate()


def score(engine: Engine, records: Records, harness: int, items: Records) -> list[bool]:
    """Whether each item is labelled rightly. Each harness has other examples, from the end of the data."""
    examples = records[::-1][harness * SHOTS :][:SHOTS]
    shots = "".join(f"Request: {one['text']}\nIntent: {one['label']}\n\n" for one in examples)
    task = f"Label the request as one of: {', '.join(sorted({one['label'] for one in records}))}."
    replies = engine([f"{task}\n\n{shots}Request: {item['text']}" for item in items], "Intent:", 4, ["\n"])
    return [text.strip() == item["label"] for (text, _), item in zip(replies, items, strict=True)]


def speed(records: Records, options: argparse.Namespace) -> None:
    with ExitStack() as stack:
        engines = {
            f"coevo {simd}": ours(stack.enter_context(coevo(simd=simd, precision=options.precision)))
            for simd in options.simd
        }
        for slots in {*options.slots, BATCH}:
            engines[f"llama {slots}"] = stack.enter_context(llama(options.server, options.gguf, slots))
        scorers = [name for name in engines if name.startswith("coevo") or int(name.split()[1]) in options.slots]
        decoders = [name for name in engines if name.startswith("coevo") or name == f"llama {BATCH}"]
        seconds: dict[str, list[float]] = {name: [] for name in scorers}
        rates: dict[str, list[float]] = {name: [] for name in decoders}
        right = dict.fromkeys(scorers, 0)
        for trial in range(options.trials):
            for name in scorers:
                started = time.perf_counter()
                right[name] += sum(score(engines[name], records, trial, records[:ITEMS]))
                seconds[name].append(time.perf_counter() - started)
            for name in decoders:
                prompts = [f"Write a long story about {number} foxes." for number in range(2, 2 + BATCH)]
                engines[name](prompts, "Once", 1, [])  # Has the prompts cached.
                started = time.perf_counter()
                tokens = sum(count for _, count in engines[name](prompts, "Once", LENGTH, []))
                rates[name].append(tokens / (time.perf_counter() - started))
    for name, times in seconds.items():
        print(f"scoring, {name}: {min(times):.2f} s (worst {max(times):.2f}), {right[name] / len(times):.1f} right")
    for name, found in rates.items():
        print(f"decoding, {name}: {max(found):.0f} tokens/s (worst {min(found):.0f})")


def accuracy(records: Records, options: argparse.Namespace) -> None:
    """Ten harnesses, each on 100 requests of its own."""
    verdicts = {}
    for precision in ["bf16", "int8"]:
        with coevo(precision=precision) as ask:
            runs = [score(ours(ask), records, index, records[index * ITEMS :][:ITEMS]) for index in range(10)]
        verdicts[precision] = [verdict for run in runs for verdict in run]
        print(f"{precision}: {100 * statistics.mean(verdicts[precision]):.1f}%, by harness {list(map(sum, runs))}")
    changes = [100 * (after - before) for before, after in zip(*verdicts.values(), strict=True)]
    margin = 1.96 * statistics.stdev(changes) / len(changes) ** 0.5
    print(f"change: {statistics.mean(changes):+.1f} ± {margin:.1f} points; {sum(map(bool, changes))} verdicts differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    timing, checking = commands.add_parser("speed"), commands.add_parser("accuracy")
    for command, run in [(timing, speed), (checking, accuracy)]:
        command.add_argument("data", type=Path, help="JSON Lines with `text` and `label`")
        command.set_defaults(run=run)
    for name in ["server", "gguf", "precision"]:
        timing.add_argument(name)
    timing.add_argument("--simd", nargs="+", default=["avx512", "avx2"], help="coevo's kernels")
    timing.add_argument("--slots", nargs="+", type=int, default=[1], help="llama-server's slots when it scores")
    timing.add_argument("--trials", type=int, default=2)
    options = parser.parse_args()
    options.run([json.loads(line) for line in options.data.read_text().splitlines()], options)


if __name__ == "__main__":
    main()
