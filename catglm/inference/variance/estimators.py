"""The ways to estimate a variance. Each owns its units, its sum and its df."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from catglm.core import Array
from catglm.core.information import Covariance
from catglm.core.optimize.verdict import Estimate
from catglm.data.sample import Observations, Provenance, Sample
from catglm.inference.specification import Specification
from catglm.inference.variance.sandwich import (
    Contributions,
    cluster_variance,
    row_variance,
    square_root,
)
from catglm.inference.variance.uncertainty import Uncertainty
from catglm.messages import check_choice


class Variance(ABC):
    """What `cov_type` names."""

    name: ClassVar[str]
    # Whether it holds without the model's own variance, and whether rows share their errors.
    robust: ClassVar[bool] = True
    clustered: ClassVar[bool] = False

    def keywords(self) -> dict[str, Any]:
        """Return the options that give this variance on the same sample."""
        return {"cov_type": self.name}

    def of_total(
        self, sample: Sample, contributions: Contributions, size: int
    ) -> tuple[Array, float]:
        """Estimate the variance, and its df, of the weighted total of (size, n) contributions."""
        return row_variance(sample, contributions, size), np.inf

    def of(self, fit: Any) -> Uncertainty:
        return self.covariance(fit.specification, fit.sample, fit.estimate)

    def covariance(
        self, specification: Specification, sample: Sample, estimate: Estimate
    ) -> Uncertainty:
        """Return the sandwich. The scores are whitened first, so that units do not matter."""
        root = estimate.covariance.root
        if not root.size:
            return Uncertainty(estimate.covariance)
        scores = partial(_whitened_scores, specification, estimate.params, root)
        meat, df = self.of_total(sample, scores, root.shape[1])
        return Uncertainty(Covariance(root @ square_root(meat)), df)

    @abstractmethod
    def describe(self, estimate: Estimate, covariance: Uncertainty) -> str:
        """Say in a summary where the standard errors come from."""


def _whitened_scores(
    specification: Specification, params: Array, root: Array, block: Observations
) -> Array:
    return root.T @ specification.row_scores(params, block)


@dataclass(frozen=True)
class ModelBased(Variance):
    """The inverse information."""

    name = "nonrobust"
    robust = False

    def covariance(
        self, specification: Specification, sample: Sample, estimate: Estimate
    ) -> Uncertainty:
        return Uncertainty(estimate.covariance)

    def describe(self, estimate: Estimate, covariance: Uncertainty) -> str:
        return f"{estimate.information} information"


class Sandwich(Variance):
    """The sandwich over independent units."""

    name = "HC0"

    def describe(self, estimate: Estimate, covariance: Uncertainty) -> str:
        return "sandwich (HC0)"


class Clustered(Variance):
    """The sandwich over clusters, within any strata."""

    name = "cluster"
    clustered = True

    def of_total(
        self, sample: Sample, contributions: Contributions, size: int
    ) -> tuple[Array, float]:
        return cluster_variance(sample, contributions, size)

    def describe(self, estimate: Estimate, covariance: Uncertainty) -> str:
        return f"sandwich, clustered, on {covariance.df:,} df (clusters less strata)"


VARIANCES = {kind.name: kind for kind in (ModelBased, Sandwich, Clustered)}


def design_columns(cov_type: str | None, cov_kwds: Mapping[str, Any] | None) -> dict[str, Any]:
    """Check `cov_kwds`, and return the groups and strata that it gives."""
    clusters = {name: value for name, value in (cov_kwds or {}).items() if value is not None}
    for name in clusters:
        check_choice("key of cov_kwds", name, ("groups", "strata"))
    if clusters and cov_type != "cluster":
        raise ValueError("cov_kwds gives groups or strata, which need cov_type='cluster'.")
    if clusters and "groups" not in clusters:
        raise ValueError(
            "Strata need groups too. If each row was sampled alone, pass groups=range(len(data))."
        )
    return clusters


def resolve_variance(
    cov_type: str | None, cov_kwds: Mapping[str, Any] | None, provenance: Provenance
) -> Variance:
    """Check `cov_type` against the weights and the clusters, and fill in its default."""
    check_choice("cov_type", cov_type, (None, *VARIANCES))
    sampled = provenance.weighting == "sampling"
    if sampled and cov_type == "nonrobust":
        raise ValueError(
            "cov_type='nonrobust' is wrong under sampling weights. Use 'HC0' (the default) or"
            " 'cluster'."
        )
    if cov_type == "cluster" and not provenance.clustered:
        raise ValueError(
            "cov_type='cluster' needs cov_kwds={'groups': ...}, a column name or a vector."
        )
    return VARIANCES[cov_type or ("HC0" if sampled else "nonrobust")]()
