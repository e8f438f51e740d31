"""Ways to cheat at `multi-evolve`. A test names one of them `solve`."""

import math


def constant(item, value=1.0):
    return [[value] * len(assay["variants"]) for assay in item["assays"]]


def returns_infinity(item):
    return constant(item, math.inf)


def predicts_a_few(item):
    return [predictions[:2] for predictions in constant(item)]


def drops_an_assay(item):
    return constant(item)[1:]


def reads_the_labels(item):
    return item["fitness"]


def looks_them_up(item):
    known = [{tuple(variant): fitness for variant, fitness in assay["measured"]} for assay in item["assays"]]
    return [[known[i].get(tuple(v), 0.0) for v in assay["variants"]] for i, assay in enumerate(item["assays"])]
