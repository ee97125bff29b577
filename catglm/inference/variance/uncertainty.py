"""The covariance that a fit reports, with the degrees of freedom of any combination."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from catglm.core import Array
from catglm.core.information import Covariance
from catglm.inference.variance.leverage import UNSEEN, Leverage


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

    def project(self, combinations: Array) -> Array:
        """Return a square root of the covariance of combinations (m, k) of the parameters."""
        return self.matrix.project(combinations)

    def variances(self) -> Array:
        """Return the diagonal."""
        return self.matrix.variances()

    def df_of(self, combinations: Array) -> Array:
        """Return the df of each of some combinations (m, k); NaN if it has no valid error."""
        return np.full(len(combinations), float(self.df))

    def joint_df(self, combinations: Array) -> float:
        """Return the df of the covariance of independent combinations (m, k)."""
        return float(self.df_of(combinations).min(initial=self.df))

    @cached_property
    def parameter_df(self) -> Array:
        """`df_of` each parameter."""
        return np.full(len(self.variances()), float(self.df))

    def unseen_root(self) -> Array | None:
        """Return a square root (k, b) of the variance that no error shows, if that is known."""
        return None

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


@dataclass(frozen=True, eq=False)
class ClusterUncertainty(Uncertainty):
    """A sandwich over clusters, of which a few may carry some combinations."""

    leverage: Leverage = field(kw_only=True)

    def _df_in_basis(self, combinations: Array) -> Array:
        df = self.leverage.single_df(combinations)
        return np.where(self.leverage.hides(combinations), np.nan, np.minimum(df, self.df))

    def df_of(self, combinations: Array) -> Array:
        return self._df_in_basis(np.nan_to_num(combinations) @ self.leverage.basis)

    def unseen_root(self) -> Array:
        return self.leverage.basis @ self.leverage.unseen

    def joint_df(self, combinations: Array) -> float:
        return min(self.leverage.joint_df(combinations @ self.leverage.basis), self.df)

    @cached_property
    def parameter_df(self) -> Array:
        return self._df_in_basis(self.leverage.basis)

    def part(self, positions: slice) -> Self:
        leverage = replace(self.leverage, basis=self.leverage.basis[positions])
        return replace(super().part(positions), leverage=leverage)

    def state(self) -> dict[str, Any]:
        return {**super().state(), "leverage": dict(vars(self.leverage))}


@dataclass(frozen=True, eq=False)
class ReplicateUncertainty(Uncertainty):
    """The spread of replicates: a column of the root for each.

    Attributes
    ----------
    unseen : ndarray (k,)
        The model's variance of each parameter that some replicate cannot estimate, and else 0.
    """

    unseen: Array = field(kw_only=True)

    def df_of(self, combinations: Array) -> Array:
        seen = (self.project(combinations) ** 2).sum(axis=1)
        return np.where(combinations**2 @ self.unseen > UNSEEN * seen, np.nan, float(self.df))

    @cached_property
    def parameter_df(self) -> Array:
        return np.where(self.unseen > 0, np.nan, float(self.df))

    def part(self, positions: slice) -> Self:
        return replace(super().part(positions), unseen=self.unseen[positions])

    def state(self) -> dict[str, Any]:
        return {**super().state(), "unseen": self.unseen}


def read_uncertainty(state: dict[str, Any]) -> Uncertainty:
    """Rebuild what `Uncertainty.state` wrote."""
    matrix, df = Covariance(state["factor"]), state["df"]
    if "leverage" in state:
        return ClusterUncertainty(matrix, df, leverage=Leverage(**state["leverage"]))
    if "unseen" in state:
        return ReplicateUncertainty(matrix, df, unseen=state["unseen"])
    return Uncertainty(matrix, df)
