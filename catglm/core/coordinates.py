"""The map between the parameters that are climbed and those that are reported."""

from __future__ import annotations

import numpy as np

from catglm.core import Array
from catglm.core.information import Covariance


class Coordinates:
    """Working parameters that are the public ones. Subclasses give other maps."""

    def to_public(self, params: Array) -> Array:
        """Return the parameters that the user sees."""
        return params

    def to_working(self, params: Array) -> Array:
        """Return the parameters that the solver sees."""
        return params

    def push(self, params: Array, directions: Array) -> Array:
        """Map working directions (k, r) at working `params` to public ones."""
        return directions

    def public_covariance(self, params: Array, covariance: Covariance) -> Covariance:
        """Map a working covariance to the public parameters."""
        return covariance

    def check_representable(self, params: Array) -> None:
        """Refuse working parameters whose public values would overflow."""

    def n_apart(self, params: Array) -> int:
        """Count leading parameters that each move only their own public one. They can be many."""
        return 0

    def units(self, params: Array) -> Array:
        """Return how far each public parameter moves for a unit move in working parameters."""
        return np.ones(len(params))


class Unchanged(Coordinates):
    """The identity, in which every parameter is known to stand apart."""

    def n_apart(self, params: Array) -> int:
        return len(params)
