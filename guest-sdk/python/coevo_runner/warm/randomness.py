"""Gives each guest the fresh random state that it would have had from importing its packages itself.

A generator that a package gave a fixed seed is left as it is, because every guest would have had that state anyway.
"""

from __future__ import annotations

import gc
import os
import random
import sys
import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# numpy draws 128 bits where it is given no seed. No one writes a seed this long by hand.
_LEAST_DRAWN_BITS = 65


class Generators:
    """Finds the generators that are seeded by the system while its `with` block imports packages."""

    def __init__(self) -> None:
        self._of_python: weakref.WeakSet[random.Random] = weakref.WeakSet()
        self._of_numpy: list[Any] = []
        self._seed = random.Random.seed

    def __enter__(self) -> Generators:
        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            (self._of_python.add if a is None else self._of_python.discard)(generator)
            self._seed(generator, a, version)

        random.Random.seed = seed  # type: ignore[method-assign, assignment]
        return self

    def __exit__(self, *_: object) -> None:
        random.Random.seed = self._seed  # type: ignore[method-assign]
        if numpy := sys.modules.get("numpy.random"):
            # `isinstance` would wake any object that stands in for something not yet loaded.
            found = (value for value in gc.get_objects() if issubclass(type(value), numpy.BitGenerator))
            self._of_numpy = [generator for generator in found if _is_unseeded(generator)]

    def reseed(self) -> None:
        """Runs in the new guest. Python's own `fork` has reseeded the functions of `random`."""
        for generator in self._of_python:
            generator.seed()
        for generator in self._of_numpy:
            # This also replaces the seed from which it would spawn other generators.
            generator.__init__()
        if torch := sys.modules.get("torch"):
            torch.default_generator.seed()
        if ssl := sys.modules.get("_ssl"):
            ssl.RAND_add(os.urandom(32), 32)
        if processes := sys.modules.get("multiprocessing.process"):
            processes.current_process().authkey = os.urandom(32)
        if tempfile := sys.modules.get("tempfile"):
            vars(tempfile).update(_name_sequence=None, tempdir=None)


def _is_unseeded(generator: Any) -> bool:
    entropy = getattr(generator._seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy.bit_length() >= _LEAST_DRAWN_BITS
