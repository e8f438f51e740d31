"""A SYNTHETIC trace in the real one's format. Its scores say nothing about a real model.

`python synthetic.py [SEED] > expert-load.json` writes it out.
"""

import json
import random
import sys
from collections.abc import Iterator


def trace(seed: int = 0, steps: int = 1000, layers: int = 8, experts: int = 256) -> Iterator[bytes]:
    """Each expert has a lasting popularity, and a passing one that drifts every 50 steps."""
    rng = random.Random(seed)
    lasting = [[rng.gauss(3, 0.7) for _ in range(experts)] for _ in range(layers)]
    passing = [[rng.gauss(0, 0.4) for _ in range(experts)] for _ in range(layers)]
    yield b'{"synthetic": true, "load_history": ['
    for step in range(steps):
        if step % 50 == 0:
            passing = [[0.8 * level + rng.gauss(0, 0.24) for level in layer] for layer in passing]
            peaks = [
                [3 ** (a + b) for a, b in zip(*layer, strict=True)] for layer in zip(lasting, passing, strict=True)
            ]
        load = [[int(peak * rng.random()) for peak in layer] for layer in peaks]
        yield (b", " if step else b"") + json.dumps({"logical_expert_load": load}).encode()
    yield b"]}\n"


if __name__ == "__main__":
    sys.stdout.buffer.writelines(trace(*map(int, sys.argv[1:])))
