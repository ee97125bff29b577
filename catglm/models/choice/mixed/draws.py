"""Seeded quasi-random draws of standard normals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.stats import qmc

from catglm.core import Array
from catglm.inference.randomness import stream

_BITS = 30
# People take turns among this many sets of draws, so that their errors cancel, yet the memory does
# not grow with their number.
_MOST_SETS, _FEWEST_SETS = 128, 4
_MOST_NUMBERS = 2**22


@dataclass(frozen=True)
class Draws:
    """Scrambled Sobol points, with a random digital shift for each set.

    Attributes
    ----------
    mirrored : tuple of int
        Dimensions whose sign is reversed. A climb may end on a negative sd, and the same
        likelihood then has a positive one with these draws.
    """

    count: int
    seed: int = 0
    mirrored: tuple[int, ...] = ()

    def normals(self, n_dimensions: int, n_people: int) -> Array:
        """Return (sets, d, count). Person i uses set ``i % sets``."""
        affordable = max(_FEWEST_SETS, _MOST_NUMBERS // (self.count * n_dimensions))
        rng = stream(self.seed, "draws")
        sequence = qmc.Sobol(n_dimensions, bits=_BITS, rng=rng)
        points = sequence.random_base2((self.count - 1).bit_length())[: self.count].T
        shape = (min(n_people, _MOST_SETS, affordable), n_dimensions, 1)
        digits = (points * 2**_BITS).astype(np.int32) ^ rng.integers(2**_BITS, size=shape)
        normals = special.ndtri((digits + 0.5) / 2**_BITS)
        normals[:, list(self.mirrored)] *= -1
        return np.ascontiguousarray(normals)
