"""Seeded quasi-random draws of standard normals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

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
# The logistic of this scale is the best importance density for a standard normal, or a bit wider.
_LOGISTIC_SCALE = 0.62


class Nodes(NamedTuple):
    """Sets of draws, (sets, d, R), of which person i uses number ``i % sets``.

    Draws that are to be moved and weighted have a `log_density`, (sets, R), over the standard
    normal's at 0.
    """

    sets: Array
    log_density: Array | None = None

    def of(self, numbers: Array, proposals: Array) -> tuple[Array, Array | float]:
        """Return some people's values of u, (B, d, R), and their log weights."""
        own = numbers % len(self.sets)
        if self.log_density is None:
            return self.sets[own], 0.0
        normals = proposals[..., 1:] @ self.sets[own]
        normals += proposals[..., :1]
        stretch = np.log(np.abs(proposals.diagonal(1, axis1=1, axis2=2))).sum(axis=1, keepdims=True)
        squares = np.einsum("bdr,bdr->br", normals, normals)
        return normals, stretch - squares / 2 - self.log_density[own]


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

    def _uniforms(self, n_dimensions: int, n_people: int) -> Array:
        affordable = max(_FEWEST_SETS, _MOST_NUMBERS // (self.count * n_dimensions))
        rng = stream(self.seed, "draws")
        sequence = qmc.Sobol(n_dimensions, bits=_BITS, rng=rng)
        points = sequence.random_base2((self.count - 1).bit_length())[: self.count].T
        shape = (min(n_people, _MOST_SETS, affordable), n_dimensions, 1)
        digits = np.ascontiguousarray(points * 2**_BITS, np.int32) ^ rng.integers(
            2**_BITS, size=shape
        )
        return (digits + 0.5) / 2**_BITS

    def normals(self, n_dimensions: int, n_people: int) -> Nodes:
        """Return standard normals."""
        normals = special.ndtri(self._uniforms(n_dimensions, n_people))
        normals[:, list(self.mirrored)] *= -1
        return Nodes(normals)

    def logistics(self, n_dimensions: int, n_people: int) -> Nodes:
        """Return draws like normals, whose longer tails keep importance weights bounded."""
        below = self._uniforms(n_dimensions, n_people)
        lower, upper = np.log(below), np.log1p(-below)
        log_density = lower + upper + np.log(np.sqrt(2 * np.pi) / _LOGISTIC_SCALE)
        return Nodes(_LOGISTIC_SCALE * (lower - upper), log_density.sum(axis=1))
