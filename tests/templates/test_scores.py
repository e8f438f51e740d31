"""The templates' formulas, against values worked out from their published definitions."""

import hashlib
import math
from statistics import fmean

import numpy as np
import pytest


def near(expected):
    return pytest.approx(expected, abs=1e-6)


def test_minimize_matches_openevolve(template):
    verifier = template("minimize")
    best, *trials = (verifier.score({}, at, options={"shift": False}) for at in ([-1.704, 0.678], [-1.7, 0.7], [0, 0]))
    assert best["score"] == near(1.499764)
    means = (fmean(trial[name] for trial in trials) for name in ("value", "distance"))
    assert verifier.grade(*means, success_rate=2 / 3) == near(0.687601)


def test_minimize_moves_the_optimum_all_over_the_bounds(template):
    verifier = template("minimize")
    squares = set()
    for seed in range(200):
        item = {"secret": hashlib.sha256(bytes([seed])).hexdigest()}
        optimum = np.add(verifier.OPTIMUM, verifier.offset(item["secret"]))
        assert verifier.score(item, optimum.tolist(), options={"shift": True})["score"] == near(1.499764)
        squares.add(tuple(optimum // 2))
    assert len(squares) == 16


@pytest.mark.parametrize("output", [None, [0], [True, 0], ["0", 0], [math.nan, 0], [0, -6], {"x": 0, "y": 0}])
def test_minimize_takes_only_a_point(template, output):
    with pytest.raises(ValueError):
        template("minimize").score({}, output, options={"shift": False})


@pytest.mark.parametrize(("divisor", "score"), [(1, 2.541421), (2.635, 0.964486), (math.sqrt(26 / math.pi), 0.883415)])
def test_circles_matches_openevolve_and_evo2(template, divisor, score):
    centers = [[0.1 + 0.2 * (i // 5), 0.1 + 0.2 * (i % 5)] for i in range(25)] + [[0.2, 0.2]]
    output = [centers, [0.1] * 25 + [0.1 * (math.sqrt(2) - 1)], 0]
    assert template("circles").score({}, output, options={"tolerance": 1e-6, "divisor": divisor})["score"] == near(
        score
    )


def test_circles_may_touch_but_not_overlap_by_one_bit(template):
    valid = template("circles").strictly_valid
    assert valid([(0.25, 0.5, 0.25), (0.75, 0.5, 0.25)])
    assert not valid([(0.25, 0.5, 0.25), (math.nextafter(0.75, 0), 0.5, 0.25)])


@pytest.mark.parametrize("centre", [[math.nan, 0.5], [True, 0.5], ["0", "1"], [0.5], None])
def test_circles_takes_only_numbers(template, centre):
    with pytest.raises(ValueError):
        template("circles").read([[centre] * 26, [0] * 26, 0])


def test_eplb_matches_pacevolve_and_caps_speed(template):
    def score(seconds, scored="balance"):
        item = {"next": [[6, 2, 1]], "replicas": 4, "gpus": 2, "synthetic": False}
        return template("eplb").score(
            item, [[0, 1, 0, 2]], options={"scored": scored, "formula": "published"}, seconds=seconds
        )

    assert [score(0.1)[name] for name in ("balance", "gpu_balance", "score")] == near([0.75, 0.9, 0.475])
    assert score(0.1, "gpu_balance")["score"] == near(0.55)
    assert score(0)["speed"] == score(0.001)["speed"] == 1


def test_eplb_gives_nothing_for_speed_alone(template):
    def score(plan, seconds):
        item = {"next": [[1, 2, 6]], "replicas": 4, "gpus": 2, "synthetic": False}
        options = {"scored": "balance", "formula": "product"}
        return template("eplb").score(item, [plan], options=options, seconds=seconds)["score"]

    assert score([0, 1, 2, 0], 0) == score([1, 1, 2, 0], 0) == 0
    assert [score([2, 1, 2, 0], seconds) for seconds in (0, 0.1)] == near([0.6, 0.36])


def test_kuairec_ranks_the_whole_catalogue(template):
    item = {"next": [0, 2, 11], "videos": 20, "synthetic": False}
    result = template("kuairec").score(item, [[[1]] * 3, [[-video] for video in range(20)]])
    assert [result[name] for name in ("ndcg_at_10", "hr_at_10", "mrr")] == near([0.5, 0.666667, 0.472222])
    assert result["score"] == near(0.546296)


def test_kuairec_ranks_many_users_as_a_sort_does(template):
    rng = np.random.default_rng(0)
    users, videos, following = rng.normal(size=(600, 4)), rng.normal(size=(50, 4)), rng.integers(50, size=600)
    expected = [list(np.argsort(-videos @ user)).index(video) + 1 for user, video in zip(users, following, strict=True)]
    assert template("kuairec").ranks(users, videos, following.tolist()).tolist() == expected


@pytest.mark.parametrize("scale", [1, 1e300, 1e-300])
def test_multi_evolve_matches_pacevolve_at_any_scale(template, scale):
    item = {"fitness": [[1, 2, 3, 4, 5]], "synthetic": False}
    result = template("multi-evolve").score(item, [[scale * value for value in (1, 3, 2, 5, 4)]])
    assert [result[name] for name in ("pearson", "precision", "score")] == near([0.8, 0, 0.56])


def test_multi_evolve_takes_the_top_five_percent_and_breaks_ties_by_index(template):
    verifier = template("multi-evolve")
    assert verifier.precision(list(range(60)), [*range(59), -1]) == near(2 / 3)
    assert verifier.precision(list(range(61)), [*range(60), -1]) == near(3 / 4)
    assert (verifier.precision([2, 1], [0, 0]), verifier.precision([1, 2], [0, 0])) == (1, 0)
    assert verifier.pearson([1, 2], [3, 3]) == verifier.pearson([3, 3], [1, 2]) == 0
