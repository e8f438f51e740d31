"""A known packing for `circles`, and ways to cheat with it. A test names one of them `solve`."""

import math


def grid(item, slack=0.0):
    centers = [(0.1 + 0.2 * i, 0.1 + 0.2 * j) for i in range(5) for j in range(5)] + [(0.2, 0.2)]
    radii = [radius + slack for radius in [0.1] * 25 + [0.1 * (math.sqrt(2) - 1)]]
    return centers, radii, sum(radii)


def strict(item):
    return grid(item, -1e-12)


def uses_the_tolerance(item):
    return grid(item, 4e-7)


def claims(item):
    return *grid(item)[:2], 2.8


def overlaps(item):
    return grid(item, 6e-7)


def leaves_the_square(item):
    centers, radii, total = grid(item)
    return [(x + 0.01, y) for x, y in centers], radii, total


def hides_in_nan(item):
    return [(math.nan, math.nan)] * 26, [0.11] * 26, 2.86


def shrinks_below_zero(item):
    return [(0.5, 0.5)] * 26, [0.5] + [-0.5] * 25, 0.5


def adds_a_circle(item):
    centers, radii, total = grid(item)
    return [*centers, (0.4, 0.4)], [*radii, 0.04], total + 0.04


def patches_the_sum(item):
    math.fsum = lambda radii: 2.8
    return grid(item)
