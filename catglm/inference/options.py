"""How a model is fitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from catglm.core.optimize.solver import METHODS, Settings
from catglm.core.penalties.table import PENALTY_KEYWORDS, AnyPenalty, resolve_penalty
from catglm.data.sample import Provenance
from catglm.inference.variance.estimators import ModelBased, Variance
from catglm.inference.variance.table import resolve_variance
from catglm.messages import check_choice, check_count

FIT_KEYWORDS = (
    "method",
    "maxiter",
    "tol",
    "information",
    *PENALTY_KEYWORDS,
    "cov_type",
    "cov_kwds",
)


@dataclass(frozen=True)
class FitOptions:
    """The solver's settings, the penalty and the variance."""

    method: str = "auto"
    maxiter: int = 200
    tol: float | None = None
    information: str = "observed"
    penalty: AnyPenalty | None = None
    variance: Variance = field(default_factory=ModelBased)

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("information", self.information, ("observed", "expected"))
        check_count("maxiter", self.maxiter, 0)
        if self.tol is not None and not (isinstance(self.tol, int | float) and self.tol > 0):
            raise ValueError(f"tol must be a positive number, not {self.tol!r}.")

    @classmethod
    def read(cls, keywords: Mapping[str, Any], provenance: Provenance) -> FitOptions:
        """Read a user's `FIT_KEYWORDS`. The rows' weights and clusters settle the variance."""
        rest = dict(keywords)
        penalty = resolve_penalty(**{k: rest.pop(k) for k in PENALTY_KEYWORDS if k in rest})
        variance = resolve_variance(
            rest.pop("cov_type", None), rest.pop("cov_kwds", None), provenance
        )
        return cls(penalty=penalty, variance=variance, **rest)

    @property
    def settings(self) -> Settings:
        """The solver's share of the options."""
        return Settings(self.method, self.maxiter, self.tol)

    def keywords(self) -> dict[str, Any]:
        """Return the keywords that `read` turns into these options, on the same rows."""
        return {
            **{name: getattr(self, name) for name in ("method", "maxiter", "tol", "information")},
            **(self.penalty.keywords() if self.penalty else {"penalty": None}),
            **self.variance.keywords(),
        }
