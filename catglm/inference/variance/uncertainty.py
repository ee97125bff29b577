"""The covariance that a fit reports, with the degrees of freedom of any combination."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from catglm.core import Array
from catglm.core.information import Covariance


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A covariance of the parameters, and how well it is known itself.

    Attributes
    ----------
    matrix : Covariance
    df : float
        The most df that any combination has. Infinity stands for the normal distribution.
    """

    matrix: Covariance
    df: float = np.inf

    @property
    def root(self) -> Array:
        """A dense square root, (k, r)."""
        return self.matrix.root

    @property
    def factor(self) -> Array:
        return self.matrix.factor

    def project(self, combinations: Array) -> Array:
        """Return a square root of the covariance of combinations (m, k) of the parameters."""
        return self.matrix.project(combinations)

    def variances(self) -> Array:
        """Return the diagonal."""
        return self.matrix.variances()

    def df_of(self, combinations: Array) -> Array:
        """Return the df of each of some combinations (m, k); NaN if it has no valid error."""
        return np.full(len(combinations), float(self.df))

    @cached_property
    def parameter_df(self) -> Array:
        """`df_of` each parameter."""
        return np.full(len(self.matrix.factor), float(self.df))

    @property
    def least_df(self) -> float:
        """One cautious df, for more values than are worth a df each."""
        return float(np.fmin.reduce(self.parameter_df, initial=self.df))

    def part(self, positions: slice) -> Self:
        """Keep some of the parameters, such as a node's."""
        return replace(self, matrix=Covariance(self.root[positions]))

    def state(self) -> dict[str, Any]:
        """Return what a saved file holds."""
        return {"factor": self.root, "df": self.df}


def read_uncertainty(state: dict[str, Any]) -> Uncertainty:
    """Rebuild what `Uncertainty.state` wrote."""
    return Uncertainty(Covariance(state["factor"]), state["df"])
