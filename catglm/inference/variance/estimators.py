"""The ways to estimate a variance. Each owns its units, its sum and its df."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from catglm import limits
from catglm.core import Array
from catglm.core.information import Covariance
from catglm.core.optimize.verdict import Estimate
from catglm.data.sample import Observations, Provenance, Sample
from catglm.formula.gathering import Gatherer
from catglm.inference.variance.design import LONELY_RULES, ClusterDesign
from catglm.inference.variance.leverage import (
    influences,
    measure_leverage,
    only_unseen,
    scores_along,
)
from catglm.inference.variance.sandwich import (
    Contributions,
    Total,
    Units,
    cluster_totals,
    square_root,
    unit_variance,
)
from catglm.inference.variance.uncertainty import ClusterUncertainty, Uncertainty
from catglm.messages import check_choice

if TYPE_CHECKING:
    from catglm.inference.protocol import Fit

# If no cluster has this share of the estimated variance in any direction, dozens carry each one.
_DOMINANT = 0.1
# A direction that one cluster decides has no estimated variance, up to the solver's tolerance.
_VANISHING = 1e-6
# Only the intercepts of a continuous response can be this many.
_MOST_PARAMETERS = 2 * limits.PARAMETERS


def withheld(fit: Fit) -> Array:
    """Mark the parameters whose penalty leaves them no valid error."""
    parts = fit.components.values()
    shrunk = [bool(p.options.penalty and not p.options.penalty.has_errors) for p in parts]
    return np.repeat(shrunk, [len(part.estimate.params) for part in parts])


class Variance(ABC):
    """What `cov_type` names."""

    name: ClassVar[str]
    # Whether it holds without the model's own variance, and whether rows share their errors.
    robust: ClassVar[bool] = True
    clustered: ClassVar[bool] = False
    # The keys of `cov_kwds` that give columns, with the gatherer's name for each; and the others.
    columns: ClassVar[Mapping[str, str]] = {}
    settings: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def read(cls, settings: Mapping[str, Any], provenance: Provenance) -> Self:
        """Check the settings in `cov_kwds`, and that the rows suit this variance."""
        return cls(**settings)

    def keywords(self) -> dict[str, Any]:
        """Return the options that give this variance on the same sample."""
        stated = {n: v for n, v in vars(self).items() if v != getattr(type(self), n, None)}
        return {"cov_type": self.name} | ({"cov_kwds": stated} if stated else {})

    def cov_kwds(self, gatherer: Gatherer) -> dict[str, Any]:
        """Return the `cov_kwds` that give this variance on the user's data."""
        names = {key: getattr(gatherer, name) for key, name in self.columns.items()}
        # Columns that were added after the fit are known by their key alone.
        names |= {key: f"({key})" for key in list(names)[:1] if not names[key]}
        stated = {k: list(v) if isinstance(v, tuple) else v for k, v in names.items() if v}
        return stated | self.keywords().get("cov_kwds", {})

    def of(self, fit: Fit) -> Uncertainty:
        """Return the covariance of a fit's parameters."""
        # A penalty may leave the model's own variances NaN, and separation may leave them all 0.
        if not (self.robust and fit.estimate.covariance.variances().sum() > 0):
            return Uncertainty(fit.estimate.covariance)
        return self._of(fit)

    def _of(self, fit: Fit) -> Uncertainty:
        """Return the sandwich. The scores are whitened first, so that units do not matter."""
        if (size := len(fit.estimate.params)) > _MOST_PARAMETERS:
            raise ValueError(
                f"A sandwich over single rows holds a square matrix of all {size:,} parameters, and"
                f" the limit is {_MOST_PARAMETERS:,}. Round a continuous response to fewer values."
            )
        root, specification = fit.estimate.covariance.root, fit.specification
        scores = partial(scores_along, specification, fit.estimate.params, root)
        meat, df = self.of_total(fit.sample, scores, len(root), specification.units)
        return Uncertainty(Covariance(root @ square_root(meat)), df)

    def of_total(
        self, sample: Sample, contributions: Contributions, size: int, units: Units | None = None
    ) -> tuple[Array, float]:
        """Estimate the variance, and its df, of a weighted total. See `Total`."""
        variance, count = unit_variance(sample, Total(contributions, size, units))
        if count < 2:
            raise ValueError(
                "A sandwich needs independent units, and random effects tie all these rows"
                " together. Use cov_type='nonrobust'."
            )
        few = sample.provenance.weighting == "sampling" or count < sample.totals.n_observations
        return variance, count - 1 if few else np.inf

    def of_averages(self, fit: Fit, gradients: Array, deviations: Contributions) -> Array:
        """Return a square root of the covariance of averages over sampled rows."""
        influence = partial(_influence, fit, influences(fit.estimate, gradients), deviations)
        meat, _ = self.of_total(fit.sample, influence, len(gradients), fit.specification.units)
        return square_root(meat) if meat.any() else np.zeros((len(meat), 1))

    @abstractmethod
    def describe(self, estimate: Estimate, covariance: Uncertainty) -> str:
        """Say in a summary where the standard errors come from."""


def _influence(
    fit: Fit, directions: Array, deviations: Contributions, block: Observations
) -> Array:
    scores = scores_along(fit.specification, fit.estimate.params, directions, block)
    return scores + deviations(block)


@dataclass(frozen=True)
class ModelBased(Variance):
    """The inverse information."""

    name = "nonrobust"
    robust = False

    @classmethod
    def read(cls, settings: Mapping[str, Any], provenance: Provenance) -> Self:
        if provenance.weighting == "sampling":
            raise ValueError(
                "cov_type='nonrobust' is wrong under sampling weights. Use 'HC0' (the default),"
                " 'cluster' or 'replicate'."
            )
        return cls()

    def describe(self, estimate: Estimate, covariance: Uncertainty) -> str:
        return f"{estimate.information} information"


@dataclass(frozen=True)
class Sandwich(Variance):
    """The sandwich over independent units."""

    name = "HC0"

    def describe(self, estimate: Estimate, covariance: Uncertainty) -> str:
        return "sandwich (HC0)" + f", on {covariance.df:,} df" * bool(np.isfinite(covariance.df))


def _dominance(deviations: Array, variance: Array) -> float:
    """Return one cluster's largest share of the variance in any direction; inf if that is 0."""
    values, vectors = np.linalg.eigh(variance)
    if values[0] < _VANISHING:
        return np.inf
    return float(((deviations @ (vectors / np.sqrt(values))) ** 2).sum(axis=1).max())


@dataclass(frozen=True)
class Clustered(Variance):
    """The sandwich over clusters, within any strata."""

    lonely_psu: str = "fail"

    name = "cluster"
    clustered = True
    columns: ClassVar[Mapping[str, str]] = {"groups": "groups", "strata": "strata", "fpc": "fpc"}
    settings = ("lonely_psu",)

    def __post_init__(self) -> None:
        check_choice("lonely_psu", self.lonely_psu, LONELY_RULES)

    @classmethod
    def read(cls, settings: Mapping[str, Any], provenance: Provenance) -> Self:
        if not provenance.clustered:
            raise ValueError(
                "cov_type='cluster' needs cov_kwds={'groups': ...}, a column name or a vector."
            )
        return cls(**settings)

    def _deviations(self, sample: Sample, total: Total) -> tuple[Array, ClusterDesign]:
        totals, counts = cluster_totals(sample, total)
        design = ClusterDesign.of(counts, self.lonely_psu)
        return design.deviations(totals.to_numpy()), design

    def of_total(
        self, sample: Sample, contributions: Contributions, size: int, units: Units | None = None
    ) -> tuple[Array, float]:
        deviations, design = self._deviations(sample, Total(contributions, size, units))
        return deviations.T @ deviations, design.df

    def _of(self, fit: Fit) -> Uncertainty:
        specification, estimate = fit.specification, fit.estimate
        scores = partial(specification.row_scores, estimate.params)
        deviations, design = self._deviations(
            fit.sample, Total(scores, len(estimate.params), specification.units)
        )
        if len(deviations) <= len(estimate.params):
            # With so few clusters, their influences are the smallest root there is.
            matrix, dominance = Covariance(influences(estimate, deviations)), np.inf
        else:
            whitened = deviations @ estimate.covariance.root
            meat = whitened.T @ whitened
            matrix = Covariance(estimate.covariance.root @ square_root(meat))
            dominance = _dominance(whitened, meat)
        surveyed = fit.sample.provenance.weighting == "sampling" or len(design.sizes) > 1
        surveyed |= bool((design.unsampled < 1).any())
        if dominance < (np.inf if surveyed else _DOMINANT):
            return Uncertainty(matrix, design.df)
        leverage = measure_leverage(fit, design.n_reached)
        return ClusterUncertainty(
            matrix, design.df, leverage=only_unseen(leverage) if surveyed else leverage
        )

    def describe(self, estimate: Estimate, covariance: Uncertainty) -> str:
        fewer = covariance.least_df < covariance.df
        return f"sandwich, clustered, on {'at most ' * fewer}{covariance.df:,} df"
