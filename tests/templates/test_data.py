"""Tests the templates' loaders, and that no split shows the answers of another."""

import io
import json

import pytest

SPLITS = ("train", "validation", "test")
CLUSTER = {"window": 2, "replicas": 4, "groups": 1, "nodes": 1, "gpus": 2, "scored": "balance"}
DOUBLES = {"measured_mutations": 2, "predicted_mutations": 10}


def prepare(verifier, text, options, count=1):
    """Each split's items, from one file."""
    records = [{"seed": 0}] * count
    files = [{"data": io.BytesIO(text.encode())} for _ in SPLITS]
    return [verifier.prepare(records, split=s, options=options, files=f) for s, f in zip(SPLITS, files, strict=True)]


def trace(loads, **style):
    return json.dumps({"load_history": [{"logical_expert_load": load, "other": [1]} for load in loads]}, **style)


def test_eplb_scores_each_split_on_later_windows(template):
    splits = prepare(template("eplb"), trace([[step // 2, 1]] for step in range(27)), CLUSTER, count=2)
    windows = [[(item["load"][0][0] // 2, item["next"][0][0] // 2) for item in items] for items in splits]
    assert windows == [[(0, 1), (2, 3)], [(4, 5), (6, 7)], [(8, 9), (10, 11)]]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_eplb_reads_across_any_chunks(template, size):
    loads = [[[step, 1.5], [2, 3]] for step in range(3)]
    text = trace(loads, indent=2).encode()
    assert list(template("eplb", "loader").steps(text[at : at + size] for at in range(0, len(text), size))) == loads


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "has no"),
        (trace([[[1, 2]]] * 9)[:-25], "step 9 is not JSON"),
        (trace([[[1, 2]], [[1]]]), "step 2 is not"),
        (trace([[[1, -2]]]), "step 1 is not"),
        (trace([[[1, float("nan")]]]), "step 1 is not"),
        (trace([[[1, "2"]]]), "step 1 is not"),
        (trace([[]]), "step 1 is not"),
        (trace([[[1, 2]]] * 7), "has 3 windows"),
        (trace([[[1] * 5]] * 8), "at least 5"),
    ],
)
def test_eplb_names_the_fault_of_a_trace(template, text, reason):
    with pytest.raises(ValueError, match=reason):
        prepare(template("eplb"), text, CLUSTER)


def test_kuairec_holds_out_the_last_three_videos_in_order_of_time(template):
    rows = [f"7,{10 * time},{time}.5" for time in (*range(30, 0, -1), 30, 29)] + ["7,5,", "8,10,1", ""]
    splits = prepare(template("kuairec"), "\ufeffuser_id,video_id,timestamp\r\n" + "\r\n".join(rows), {"history": 3})
    assert [(item["histories"], item["next"], item["videos"]) for (item,) in splits] == [
        ([[25, 26, 27]], [28], 31),
        ([[26, 27, 28]], [29], 31),
        ([[27, 28, 29]], [30], 31),
    ]


def test_kuairec_shares_the_users_among_items(template):
    text = "".join(template("kuairec", "synthetic").log(users=5))
    train, *_ = prepare(template("kuairec"), text, {"history": 3}, count=2)
    assert [len(item["next"]) for item in train] == [3, 2]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("user_id,video_id\n", "no column `timestamp`"),
        ("user_id,video_id,timestamp\n1,1,1\n1,x,2\n", "line 3"),
        ("user_id,video_id,timestamp\n1,1\n", "line 2"),
        ("user_id,video_id,timestamp\n1,1,1\n", "only 0 users"),
    ],
)
def test_kuairec_names_the_fault_of_a_log(template, text, reason):
    with pytest.raises(ValueError, match=reason):
        prepare(template("kuairec"), text, {"history": 3})


def test_multi_evolve_reads_both_formats(template):
    read = template("multi-evolve", "loader").read
    chains = ["mutation,property_value", "WT:WT,1", "A1C:WT,2", "WT:A1C,3", "D2E/A1C:WT,4", "A1C/D2E:WT,6", "F3G:WT,"]
    assert read(chains) == {(): 1, ("A1C",): 2, ("2:A1C",): 3, ("A1C", "D2E"): 5}
    assert read(["DMS_score,mutant", "-1,A1C:D2E", "nan,A1C"]) == {("A1C", "D2E"): -1}


def test_multi_evolve_withholds_disjoint_variants_in_an_order_of_its_own(template):
    header, *rows = template("multi-evolve", "synthetic").assay()
    rows = sorted([*rows, "A1000C/A1001C/A1002C,9\n"], key=lambda row: float(row.split(",")[1]))
    verifier = template("multi-evolve")
    splits = prepare(verifier, "".join([header, *rows]), DOUBLES)
    assert splits == prepare(verifier, "".join([header, *reversed(rows)]), DOUBLES)

    assays = [item["assays"][0] for (item,) in splits]
    withheld = [variant for assay in assays for variant in assay["variants"]]
    assert len(withheld) == len(set(withheld)) > 500
    assert all(len(variant) > 2 and "A1000C" not in variant for variant in withheld)
    assert all(len(variant) <= 2 for assay in assays for variant, _ in assay["measured"])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a,b\n", "no CSV file has the columns"),
        ("mutant,DMS_score\nA1C,high\n", "`data`, line 2"),
        ("mutant,DMS_score\nA1C\n", "cut short"),
        ("mutant,DMS_score\nMKV,1\n", "nor a mutation"),
        ("mutant,DMS_score\nA1C,1\n", "has 0 variants"),
    ],
)
def test_multi_evolve_names_the_fault_of_an_assay(template, text, reason):
    with pytest.raises(ValueError, match=reason):
        prepare(template("multi-evolve"), text, DOUBLES)
