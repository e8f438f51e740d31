"""Withholds the fitness of variants with many mutations, and scores predictions of it."""

import math
import random
import statistics
from typing import IO, Any

import loader
import synthetic

Fields = dict[str, Any]

SPLITS = ("train", "validation", "test")
FEWEST_VARIANTS = 3


def divide(name: str, assay: loader.Assay, split: str, options: Fields) -> tuple[Fields, list[float]]:
    """What a harness gets of an assay, and the answers. Each split predicts its own third of the variants."""
    few, many = options["measured_mutations"], options["predicted_mutations"]
    usable = sorted(variant for variant in assay if all((mutation,) in assay for mutation in variant))
    withheld = [variant for variant in usable if few < len(variant) <= many]
    if len(withheld) < FEWEST_VARIANTS * len(SPLITS):
        raise ValueError(
            f"`{name}` has {len(withheld)} variants of {few + 1} to {many} mutations that were each measured alone, "
            f"and {FEWEST_VARIANTS * len(SPLITS)} are needed; to predict doubles from singles, "
            "set `verifier.options.measured_mutations` to 1"
        )
    # Files are often in order of fitness, so no order of theirs may reach a harness.
    random.Random(0).shuffle(withheld)
    variants = withheld[SPLITS.index(split) :: len(SPLITS)]
    measured = [(variant, assay[variant]) for variant in usable if len(variant) <= few]
    return {"measured": measured, "variants": variants}, [assay[variant] for variant in variants]


def prepare(records: list[Fields], *, split: str, options: Fields, files: dict[str, IO[bytes]]) -> list[Fields]:
    if options["measured_mutations"] < 1:
        raise ValueError("`verifier.options.measured_mutations` must be 1 or more")
    tables = loader.tables(files) if files else {f"synthetic-{seed}": synthetic.assay(seed) for seed in range(4)}
    assays = [divide(name, assay, split, options) for name, assay in loader.assays(tables)]
    if len(assays) < len(records):
        raise ValueError(f"`data.{split}` must be at most {len(assays)}, the number of assays")
    shares = (zip(*assays[i :: len(records)], strict=True) for i in range(len(records)))
    return [{"assays": shown, "fitness": answers, "synthetic": not files} for shown, answers in shares]


def pearson(truth: list[float], predicted: list[float]) -> float:
    if min(truth) == max(truth) or min(predicted) == max(predicted):
        return 0.0

    def scaled(values: list[float]) -> list[float]:
        """The same correlation, with no square that overflows or vanishes."""
        largest = max(map(abs, values))
        return [value / largest for value in values]

    return statistics.correlation(scaled(truth), scaled(predicted))


def precision(truth: list[float], predicted: list[float]) -> float:
    """The overlap of the two top 5%. Of equal values, the earlier ranks higher."""
    count = math.ceil(len(truth) / 20)

    def top(values: list[float]) -> set[int]:
        return set(sorted(range(len(values)), key=lambda i: -values[i])[:count])

    return len(top(truth) & top(predicted)) / count


def score(item: Fields, output: object) -> Fields:
    if not isinstance(output, list) or len(output) != len(item["fitness"]):
        raise ValueError(f"the result must be {len(item['fitness'])} lists of predictions, one for each assay")
    results, remarks = [], []
    for number, (truth, predicted) in enumerate(zip(item["fitness"], output, strict=True), 1):
        if not isinstance(predicted, list) or len(predicted) != len(truth):
            raise ValueError(f"assay {number} needs a list of {len(truth)} predictions")
        if not all(type(value) in (int, float) and math.isfinite(value) for value in predicted):
            raise ValueError(f"a prediction for assay {number} is not a finite number")
        results.append((pearson(truth, predicted), precision(truth, predicted)))
        remarks.append("Assay {}: Pearson {:.3f}, precision {:.3f}.".format(number, *results[-1]))
    correlation, overlap = map(statistics.fmean, zip(*results, strict=True))
    return {
        "score": 0.7 * correlation + 0.3 * overlap,
        "feedback": " ".join(remarks),
        "pearson": correlation,
        "precision": overlap,
        "synthetic": item["synthetic"],
    }
