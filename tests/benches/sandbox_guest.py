"""A program about the size of a HumanEval problem with its tests."""

import math
from collections import Counter


def factorize(n: int) -> list[int]:
    """The prime factors of `n`, from the smallest, each as often as it divides `n`."""
    factors = []
    divisor = 2
    while divisor <= math.isqrt(n):
        if n % divisor == 0:
            factors.append(divisor)
            n //= divisor
        else:
            divisor += 1
    if n > 1:
        factors.append(n)
    return factors


def solve(item: object) -> bool:
    assert factorize(2) == [2]
    assert factorize(4) == [2, 2]
    assert factorize(57) == [3, 19]
    assert factorize(3 * 19 * 3 * 19) == [3, 3, 19, 19]
    assert factorize(3 * 19 * 19 * 19) == [3, 19, 19, 19]
    assert factorize(3 * 2 * 3) == [2, 3, 3]
    assert Counter(factorize(1 << 20)) == {2: 20}
    return True
