"""A fit as the tools see it. Users see it through `CatGLMResults`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import pandas as pd

from catglm.core import Array
from catglm.core.information import Covariance
from catglm.core.optimize.verdict import Estimate
from catglm.data.sample import RemovedSample, Sample
from catglm.inference.hypotheses.intervals import error_findings
from catglm.inference.options import FitOptions
from catglm.inference.parameters import ModelTerm
from catglm.inference.protocol import Fit, fit_of
from catglm.inference.report import Section
from catglm.inference.variance.uncertainty import Uncertainty, read_uncertainty
from catglm.messages import Finding, warn
from catglm.saving.values import State, pick

_ESTIMATE_KEYS = (
    "params loglike diverging ridge at_limit stationary iterations decrement n_binding"
    " information penalty effective_df"
)


class BaseFit(ABC):
    """A model with its estimates: the part of the `Fit` protocol that all kinds share."""

    # The effects of the parameters that the null model keeps.
    null_effects: tuple[str, ...] = ("intercept",)

    def __init__(self, model: Any, estimate: Estimate, options: FitOptions) -> None:
        self.model, self.estimate, self.options = model, estimate, options
        self.search_path: pd.DataFrame | None = None

    @property
    def specification(self) -> Any:
        """The model without its rows."""
        return self.model.specification

    @property
    def sample(self) -> Sample:
        """The rows."""
        return self.model.sample

    @property
    def components(self) -> Mapping[str | None, Any]:
        """The fits that make up this one, by node."""
        return {None: self}

    @cached_property
    def covariance(self) -> Uncertainty:
        """The covariance that the user chose."""
        return self.options.variance.of(self)

    @property
    def effective_df(self) -> float:
        """The number of parameters, or what a penalty leaves of it."""
        df = self.estimate.effective_df
        return len(self.estimate.params) if df is None else df

    @property
    @abstractmethod
    def null_loglike(self) -> float:
        """The log-likelihood of the model with intercepts and any offset only."""

    @abstractmethod
    def results(self) -> Any:
        """Return the fit as users see it."""

    @abstractmethod
    def refit(
        self,
        changes: Mapping[ModelTerm, str | None] | None = None,
        sample: Sample | None = None,
        start: Any = None,
        **options: Any,
    ) -> Any:
        """See `Fit.refit`."""

    @abstractmethod
    def own_findings(self) -> Iterable[Finding]:
        """Say what the user must know about the estimates."""

    def facts(self) -> list[list[str]]:
        """Describe the model at the head of a summary, as labels and values."""
        return []

    @abstractmethod
    def sections(self, alpha: float) -> list[Section]:
        """Return the body of a summary: its tables of estimates, and how to read them."""

    def findings(self) -> list[Finding]:
        """List the notes for the summary, of which some are warnings too."""
        selected = Finding(
            "A search chose this model. Its p-values and intervals ignore the selection, so they "
            "overstate the evidence."
        )
        notes = [selected] * (self.search_path is not None)
        return [*notes, *self.own_findings(), *error_findings(self)]

    def announce(self) -> Any:
        """Finish the covariance, which may refuse the clusters; warn; and return the results."""
        _ = self.covariance
        for finding in self.findings():
            if finding.category is not None:
                warn(finding.text, finding.category)
        return self.results()

    def conditional(self) -> Any:
        """See `Fit.conditional`."""
        return self

    def approximated_like(self, other: Fit) -> Any:
        """See `Fit.approximated_like`."""
        return self

    def extends(self, smaller: Fit) -> bool:
        """See `Fit.extends`."""
        return self.specification.extends(smaller.specification)

    def score(self) -> Array:
        """Return the gradient of the log-likelihood at the estimates."""
        return self.model.score(self.estimate.params)

    def clustered(self, groups: Any, strata: Any) -> Any:
        """Return the same model with clustered errors."""
        return fit_of(self.results().clustered(groups, strata))

    def remove_data(self) -> None:
        """Forget the rows, after computing what needs them."""
        _ = self.covariance, self.null_loglike
        sample = RemovedSample(self.sample.response, self.sample.provenance, self.sample.totals)
        self.model = self.model.of(self.specification, sample)

    def state(self) -> State:
        """Return what a saved file holds of the fit."""
        return {
            "options": self.options.keywords(),
            "robust": self.covariance.state() if self.options.variance.robust else None,
            "search_path": self.search_path,
        }

    def restored(self, state: State) -> Self:
        """Take back what `state` wrote, apart from the options."""
        self.search_path = state["search_path"]
        if state["robust"] is not None:
            self.covariance = read_uncertainty(state["robust"])
        return self


def write_estimate(estimate: Estimate) -> State:
    """Write estimates with their verdict."""
    return {
        "estimate": pick(estimate, _ESTIMATE_KEYS),
        "covariance": pick(estimate.covariance, "factor diagonal band"),
    }


def read_estimate(state: State) -> Estimate:
    """Rebuild what `write_estimate` wrote."""
    return Estimate(covariance=Covariance(**state["covariance"]), **state["estimate"])
