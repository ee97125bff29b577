"""What a tool may ask of a fit, whether it is plain, choice or tree."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from catglm.core import Array
from catglm.core.estimation import Estimate
from catglm.core.expansion import Expansion
from catglm.core.information import Covariance
from catglm.core.likelihood import Likelihood
from catglm.core.solver import METHODS
from catglm.formula.columns import Table
from catglm.formula.encoder import Encoder
from catglm.formula.new_data import NewRows
from catglm.formula.response import Response
from catglm.formula.sample import Observations, Provenance, Sample
from catglm.formula.scope import Scope
from catglm.messages import check_choice, check_count

SLOPES = ("global", "local", "stereotype")


def qualified(node: str | None, name: str) -> str:
    """Prefix a name by its tree node, if it has one."""
    return name if node is None else f"{node}.{name}"


def marked(effect: str, name: str) -> str:
    """Prefix the name of a scale term or column, which may be in the location too."""
    return f"scale.{name}" if effect == "scale" else name


class ModelTerm(NamedTuple):
    """A term of a model: its factors' codes, its effect ("scale" included) and its node."""

    factors: tuple[str, ...]
    effect: str
    node: str | None = None

    @property
    def label(self) -> str:
        """The term's name in tables."""
        return qualified(self.node, marked(self.effect, ":".join(self.factors)))

    def contains(self, other: ModelTerm) -> bool:
        """Tell whether this is an interaction that includes the other term."""
        same_side = (self.effect == "scale") == (other.effect == "scale")
        return self.node == other.node and same_side and set(self.factors) > set(other.factors)


class Parameter(NamedTuple):
    """One row of the table of parameters.

    `effect` is "intercept", "global", "local", "stereotype", "phi", "scale" or "shape".
    """

    name: str
    effect: str
    term: tuple[str, ...] = ()
    column: str | None = None
    category: Any = None
    node: str | None = None

    @property
    def model_term(self) -> ModelTerm:
        """The term that the parameter belongs to."""
        return ModelTerm(self.term, self.effect, self.node)


def positions_by_column(
    parameters: Sequence[Parameter], terms: Collection[ModelTerm]
) -> list[list[int]]:
    """For each column of these terms, list where its coefficients are."""
    columns: dict[tuple[str | None, str | None], list[int]] = {}
    for position, parameter in enumerate(parameters):
        if parameter.model_term in terms:
            columns.setdefault((parameter.node, parameter.column), []).append(position)
    return list(columns.values())


class Shift(NamedTuple):
    """A unit rise in a variable adds `factor` times parameter `slope` to parameter `intercept`."""

    intercept: int
    slope: int
    factor: float


@dataclass(frozen=True)
class FitOptions:
    """How a model is fitted. A `cov_type` of None is settled by the weights."""

    method: str = "auto"
    maxiter: int = 200
    tol: float | None = None
    information: str = "observed"
    penalty: str | None = None
    cov_type: str | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("information", self.information, ("observed", "expected"))
        check_choice("penalty", self.penalty, (None, "jeffreys"))
        check_choice("cov_type", self.cov_type, (None, "nonrobust", "HC0", "cluster"))
        check_count("maxiter", self.maxiter, 0)
        if self.tol is not None and not (isinstance(self.tol, int | float) and self.tol > 0):
            raise ValueError(f"tol must be a positive number, not {self.tol!r}.")

    def settled(self, provenance: Provenance) -> FitOptions:
        """Check `cov_type` against the weights and the clusters, and fill in its default."""
        sampled = provenance.weighting == "sampling"
        if sampled and self.cov_type == "nonrobust":
            raise ValueError(
                "cov_type='nonrobust' is wrong under sampling weights. Use 'HC0' (the default) or"
                " 'cluster'."
            )
        if self.cov_type == "cluster" and not provenance.clustered:
            raise ValueError(
                "cov_type='cluster' needs cov_kwds={'groups': ...}, a column name or a vector."
            )
        return self if self.cov_type else replace(self, cov_type="HC0" if sampled else "nonrobust")


class Structure(Protocol):
    """A model without its rows. Arrays have observations along the last axis."""

    @property
    def response(self) -> Response: ...
    @property
    def encoder(self) -> Encoder: ...
    @property
    def parameters(self) -> Sequence[Parameter]: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def terms(self) -> list[ModelTerm]: ...

    @property
    def variables(self) -> dict[str, str]:
        """The table's columns that have an effect, and the name that the formula knows each by."""

    @property
    def other_columns(self) -> list[str]:
        """The other columns that probabilities depend on, such as an offset."""

    def open(self, data: Any, offset: Any = None) -> Scope:
        """Open new data."""

    def read(self, scope: Scope) -> NewRows:
        """Read the covariates of new data."""

    def observe(self, data: Any, offset: Any = None) -> Observations:
        """Read new data that hold the response too."""

    def probabilities(self, params: Array, table: Table) -> Array:
        """Return pi, (J, n)."""

    def expand(self, params: Array, table: Table) -> Expansion:
        """Return pi with its derivatives."""

    def row_loglikes(self, params: Array, table: Table, codes: Array) -> Array:
        """Return each row's unweighted log-likelihood, (n,)."""

    def row_scores(self, params: Array, table: Table, codes: Array) -> Array:
        """Return each row's unweighted score, (k, n)."""

    def applies(self, table: Table) -> dict[str, Array]:
        """Mark where a variable has a meaning, if not everywhere: its alternative is available."""

    def members(self, node: str | None) -> Array:
        """Return, for each category, the child of the node that holds it, or -1."""

    def shifts(self, variable: str) -> list[Shift] | None:
        """Say how a variable acts, if it does nothing but shift the intercepts."""


class Fit(Protocol):
    """A fitted model."""

    @property
    def specification(self) -> Structure: ...
    @property
    def sample(self) -> Sample: ...
    @property
    def estimate(self) -> Estimate: ...
    @property
    def options(self) -> FitOptions: ...

    @property
    def covariance(self) -> Covariance:
        """The covariance that the user chose."""

    @property
    def components(self) -> Mapping[str | None, Component]:
        """The single (ratio, cdf, design) models that make up the fit, in parameter order."""

    def score(self) -> Array:
        """Return the gradient of the log-likelihood at the estimates."""

    def clustered(self, groups: Any, strata: Any) -> Fit:
        """Return the same model with clustered errors."""

    def refit(
        self,
        changes: Mapping[ModelTerm, str | None] | None = None,
        sample: Sample | None = None,
        start: Fit | None = None,
        **options: Any,
    ) -> Fit:
        """Fit again, without warnings, from the estimates of `start` or of this fit.

        `changes` drops a term (None), gives it another effect, or adds it to the "scale".
        """


class Component(Fit, Protocol):
    """A fit of one (ratio, cdf, design) model."""

    @property
    def likelihood(self) -> Likelihood: ...

    @property
    def equations(self) -> tuple[Any, ...]:
        """The category of each equation, and last the one that has none."""

    def profile(self, index: int) -> Any:
        """Return the profile likelihood of one parameter."""


def is_penalized(fit: Fit) -> bool:
    """Tell whether any part of the fit has a penalty."""
    return any(part.options.penalty for part in fit.components.values())


def likelihood_obstacle(fit: Fit) -> str | None:
    """Say why inference from the height of the likelihood is invalid for this fit, if it is."""
    if fit.sample.provenance.weighting == "sampling":
        return "under sampling weights, where llf is only a pseudo-likelihood"
    if is_penalized(fit):
        return "for a penalized fit, which is not at the maximum of the likelihood"
    if fit.options.cov_type == "cluster":
        return "for clustered rows, since the likelihood treats them as independent"
    return None


def require_likelihood(fit: Fit, what: str, instead: str) -> None:
    """Refuse `what` unless the fit is plain maximum likelihood."""
    if obstacle := likelihood_obstacle(fit):
        raise ValueError(f"{what} is not valid {obstacle}. Use {instead}.")


def require_maximum(fit: Fit, what: str) -> None:
    """Refuse `what` if the solver stopped short."""
    if not fit.estimate.stationary:
        raise ValueError(
            f"{what} needs a fit that converged, and this one did not. See its summary."
        )
