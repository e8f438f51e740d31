"""Packs 26 circles into the unit square."""

import math

Packing = tuple[list[tuple[float, float]], list[float], float]


# EVOLVE-BLOCK-START
def run_packing() -> Packing:
    """Lays the centres out as a sunflower's seeds, and grows each circle in turn until it touches something."""
    turn = math.pi * (3 - math.sqrt(5))
    spokes = [(0.45 * math.sqrt((i + 0.5) / 26), i * turn) for i in range(26)]
    centers = [(0.5 + length * math.cos(angle), 0.5 + length * math.sin(angle)) for length, angle in spokes]
    radii = [0.0] * 26
    for share in (0.5, 1.0):
        for i, (x, y) in enumerate(centers):
            gaps = [math.dist((x, y), centers[j]) - radii[j] for j in range(26) if j != i]
            radii[i] = share * min(x, y, 1 - x, 1 - y, *gaps) - 1e-12
    return centers, radii, sum(radii)


# EVOLVE-BLOCK-END


def solve(item: object) -> Packing:
    return run_packing()
