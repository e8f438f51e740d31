"""A harness that does what most do. The runner rehearses on it before its snapshot is taken."""

import json
import math
import random
import re
from typing import Any

import coevo


def solve(item: dict[str, Any]) -> list[object]:
    random.seed(0)
    words = {word.lower(): len(word) for word in sorted(f"{item} A b".split())}
    reply = coevo.complete("\n".join(words), system="", max_tokens=8).strip()
    return [re.findall(r"\d+", reply), json.loads(json.dumps(words)), math.sqrt(random.random())]
