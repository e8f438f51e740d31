"""Makes items from a trace, and scores a plan on the window that follows the one it was made for."""

from collections import Counter
from typing import IO, Any

Fields = dict[str, Any]

SPLITS = ("train", "validation", "test")
FULL_SPEED_SECONDS = 0.02


def prepare(records: list[Fields], *, split: str, options: Fields, files: dict[str, IO[bytes]]) -> list[Fields]:
    """Each split is scored on its own third of the trace, in order of time, and spreads its items over it."""
    # Every item's scorer loads this file, and needs neither of these.
    import loader
    import synthetic

    if options["scored"] not in ("balance", "gpu_balance"):
        raise ValueError("`verifier.options.scored` must be `balance` or `gpu_balance`")
    if options.get("formula", "product") not in ("product", "published"):
        raise ValueError("`verifier.options.formula` must be `product` or `published`")
    if not all(type(options[name]) is int and options[name] > 0 for name in ("window", "replicas", "gpus")):
        raise ValueError("`window`, `replicas` and `gpus` of `verifier.options` must be whole numbers above 0")
    windows = loader.windows(loader.chunks(files) if files else synthetic.trace(), options["window"])
    third = max(0, len(windows) - 1) // len(SPLITS)
    if third < len(records):
        raise ValueError(
            f"the trace has {len(windows)} windows of {options['window']} steps, and {len(records)} items a split need "
            f"{len(SPLITS) * len(records) + 1}; lower `data.{split}` or `verifier.options.window`"
        )
    experts = len(windows[0][0])
    if options["replicas"] < experts or options["replicas"] % options["gpus"]:
        raise ValueError(f"`verifier.options.replicas` must be a multiple of `gpus`, and at least {experts}")

    cluster = {name: options[name] for name in ("replicas", "groups", "nodes", "gpus")}
    places = (SPLITS.index(split) * third + i * third // len(records) for i in range(len(records)))
    return [{**cluster, "load": windows[at], "next": windows[at + 1], "synthetic": not files} for at in places]


def slot_loads(layer: int, slots: object, tokens: list[float], replicas: int) -> list[float]:
    """Checks one layer's plan, and shares each expert's tokens among its slots."""
    if not isinstance(slots, list) or len(slots) != replicas:
        raise ValueError(f"layer {layer} is not a list of {replicas} slots")
    if not all(type(expert) is int and 0 <= expert < len(tokens) for expert in slots):
        raise ValueError(f"layer {layer} has a slot that is not an expert's number, from 0 to {len(tokens) - 1}")
    counts = Counter(slots)
    if unserved := [expert for expert in range(len(tokens)) if expert not in counts]:
        raise ValueError(f"layer {layer} gives expert {unserved[0]} no slot")
    return [tokens[expert] / counts[expert] for expert in slots]


def balance(layers: list[list[float]]) -> float:
    busiest = sum(map(max, layers))
    return sum(sum(loads) / len(loads) for loads in layers) / busiest if busiest else 1.0


def balances(plan: list[object], item: Fields) -> dict[str, float]:
    replicas = item["replicas"]
    width = replicas // item["gpus"]
    slots = [slot_loads(layer, plan[layer], tokens, replicas) for layer, tokens in enumerate(item["next"])]
    gpus = [[sum(loads[at : at + width]) for at in range(0, replicas, width)] for loads in slots]
    return {"balance": balance(slots), "gpu_balance": balance(gpus)}


def score(item: Fields, output: object, *, options: Fields, seconds: float) -> Fields:
    if not isinstance(output, list) or len(output) != len(item["next"]):
        raise ValueError(f"the result must be a list of {len(item['next'])} layers")
    metrics = balances(output, item)
    achieved = metrics[options["scored"]]
    speed = FULL_SPEED_SECONDS / max(seconds, FULL_SPEED_SECONDS)
    if options.get("formula") == "published":
        total = (achieved + speed) / 2
    else:
        # Speed earns nothing by itself, or the best plan would be one that never reads the load.
        in_turn: list[object] = [[slot % len(tokens) for slot in range(item["replicas"])] for tokens in item["next"]]
        blind = balances(in_turn, item)[options["scored"]]
        gain = max(0.0, achieved - blind) / (1 - blind) if blind < 1 else achieved
        total = gain * (1 + speed) / 2
    return {"score": total, **metrics, "speed": speed, "seconds": seconds, "synthetic": item["synthetic"]}
