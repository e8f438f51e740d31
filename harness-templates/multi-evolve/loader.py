"""Reads assays in MULTI-evolve's own format, or in ProteinGym's, which its benchmark has."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

Variant = tuple[str, ...]
Assay = dict[Variant, float]

# Each format's columns for the variant and its fitness, and whether `:` parts chains or, like `/`, mutations.
FORMATS = (("mutation", "property_value", True), ("mutant", "DMS_score", False))
MUTATION = re.compile(r"[A-Z]\d+\S+")
UNMEASURED = ("", "na", "n/a", "null")


def tables(files: dict[str, IO[bytes]]) -> dict[str, Iterable[str]]:
    """The text of the only file, or of each CSV file in a folder."""
    names = [name for name in sorted(files) if len(files) == 1 or name.lower().endswith(".csv")]
    return {name: io.TextIOWrapper(files[name], encoding="utf-8-sig", errors="replace", newline="") for name in names}


def variant(text: str, chained: bool) -> Variant:
    """The mutations of `A40P/S65H:WT`, in one order. Those of a later chain start with its number."""
    mutations = set()
    for chain, part in enumerate(text.split(":"), 1):
        for mutation in {mutation.strip() for mutation in part.split("/")} - {"WT"}:
            if not MUTATION.fullmatch(mutation):
                raise ValueError(f"{mutation!r:.40} is neither `WT` nor a mutation such as `A167R`")
            mutations.add(f"{chain}:{mutation}" if chained and chain > 1 else mutation)
    return tuple(sorted(mutations))


def read(text: Iterable[str]) -> Assay | None:
    """Each variant's mean fitness, or None for a table that is no assay."""
    rows = csv.reader(text)
    header = [name.strip() for name in next(rows, [])]
    known = [(header.index(a), header.index(b), chained) for a, b, chained in FORMATS if a in header and b in header]
    if not known:
        return None
    name, value, chained = known[0]
    repeats = defaultdict(list)
    try:
        for row in filter(any, rows):
            if len(row) <= max(name, value):
                raise ValueError("the row is cut short")
            if row[value].strip().lower() not in UNMEASURED and math.isfinite(fitness := float(row[value])):
                repeats[variant(row[name], chained)].append(fitness)
    except ValueError as error:
        raise ValueError(f"line {rows.line_num}: {error}") from None
    return {mutations: math.fsum(values) / len(values) for mutations, values in repeats.items()}


def assays(texts: Mapping[str, Iterable[str]]) -> Iterator[tuple[str, Assay]]:
    """The tables that are assays, one at a time. Others, such as the benchmark's index, are passed over."""
    found = False
    for name, text in texts.items():
        try:
            assay = read(text)
        except ValueError as error:
            raise ValueError(f"`{name}`, {error}") from None
        if assay is not None:
            found = True
            yield name, assay
    if not found:
        raise ValueError("no CSV file has the columns " + ", or ".join(f"`{a}` and `{b}`" for a, b, _ in FORMATS))
