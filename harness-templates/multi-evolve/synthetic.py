"""A SYNTHETIC assay in MULTI-evolve's format. Its scores say nothing about a real protein.

`python synthetic.py [SEED] > assay.csv` writes one out.
"""

import math
import random
import sys
from collections.abc import Iterator
from itertools import combinations

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def assay(seed: int = 0, sites: int = 20, higher: int = 600) -> Iterator[str]:
    """Every single and double mutant, and some of 3 to 6. Effects add, some pairs interact, and fitness saturates."""
    rng = random.Random(seed)
    mutations = [str(site).join(rng.sample(AMINO_ACIDS, 2)) for site in rng.sample(range(1, 10 * sites), sites)]
    effects: dict[tuple[str, ...], float] = {(mutation,): rng.gauss(-0.1, 0.6) for mutation in mutations}
    effects |= {pair: rng.gauss(0, 0.8) * (rng.random() < 0.3) for pair in combinations(mutations, 2)}
    many = [tuple(sorted(rng.sample(mutations, rng.randint(3, 6)), key=mutations.index)) for _ in range(higher)]
    yield "mutation,property_value\n"
    for variant in [(), *effects, *many]:
        energy = sum(effects[part] for size in (1, 2) for part in combinations(variant, size))
        yield f"{'/'.join(variant) or 'WT'},{4 / (1 + 3 * math.exp(-energy)) + rng.gauss(0, 0.1):.3f}\n"


if __name__ == "__main__":
    sys.stdout.writelines(assay(*map(int, sys.argv[1:])))
