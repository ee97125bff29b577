"""The fit of one (ratio, cdf, design) model: a plain fit, or one node of a tree."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from catglm.core.distributions.cdfs import NORMAL_LIMIT, StudentFamily
from catglm.core.likelihood import Likelihood
from catglm.core.optimize.profile import Profile
from catglm.core.optimize.row_objective import marginal_loglike
from catglm.core.penalties.shrinkage import Shrinkage
from catglm.data.sample import Sample
from catglm.inference.options import FitOptions
from catglm.inference.parameters import ModelTerm
from catglm.inference.report import Section
from catglm.messages import Finding, FitError
from catglm.models.single.findings import findings
from catglm.models.single.summary import coefficient_rows, model_facts, reading_notes
from catglm.results.fit import BaseFit, write_estimate
from catglm.results.results import CatGLMResults
from catglm.saving.values import State


class SingleFit(BaseFit):
    """The fit of one (ratio, cdf, design) model."""

    def results(self) -> SingleResults:
        return SingleResults(self)

    def own_findings(self) -> Iterable[Finding]:
        return findings(self)

    def facts(self) -> list[list[str]]:
        facts, penalty = model_facts(self), self.options.penalty
        if isinstance(penalty, Shrinkage):
            nonzero = np.count_nonzero(self.estimate.params)
            size = f"{nonzero:,} nonzero parameters, effective df {self.effective_df:,.1f}"
            facts.append(["Penalty", f"{penalty}: {size}"])
        return facts

    def sections(self, alpha: float) -> list[Section]:
        return [
            Section("table", coefficient_rows(self, alpha)),
            Section("notes", reading_notes(self, alpha)),
        ]

    def state(self) -> State:
        return {**write_estimate(self.estimate), "llnull": self.null_loglike, **super().state()}

    def restored(self, state: State) -> Self:
        self.null_loglike = state["llnull"]
        return super().restored(state)

    @property
    def likelihood(self) -> Likelihood:
        """The ratio, the cdf and the predictor."""
        return self.specification.likelihood

    @property
    def equations(self) -> tuple[Any, ...]:
        """The category of each equation, and last the one that has none."""
        return self.specification.equations

    def profile(self, index: int) -> Profile:
        """Return the profile likelihood of the parameter at a position."""
        return Profile(self.model.objective(), self.options.settings, self.estimate, index)

    def refit(
        self,
        changes: Mapping[ModelTerm, str | None] | None = None,
        sample: Sample | None = None,
        start: Any = None,
        **options: Any,
    ) -> Any:
        model = self.model if sample is None else self.model.on(sample)
        origin = start or self
        if changes:
            model = model.pending_on(model.declared.revised(changes), model.sample)
        settings = replace(self.options, **options)
        if isinstance(settings.penalty, Shrinkage):
            return model.solve(settings)  # It starts from its own path, and keeps aliased columns.
        params = model.specification.start_from(origin.specification, origin.estimate.params)
        if not settings.maxiter and params is None:
            raise FitError(
                "one model does not extend the other, because different columns are aliased"
            )
        # A start that has run off to infinity is of no use, unless the point itself is wanted.
        return model.solve(
            settings, None if origin.estimate.diverging.any() and settings.maxiter else params
        )

    @cached_property
    def null_loglike(self) -> float:
        """The log-likelihood of the model with intercepts and any offset only."""
        specification, counts = self.specification, self.sample.totals.counts
        if not specification.other_columns and self.likelihood.predictor.constraint is None:
            return marginal_loglike(counts)
        null = replace(
            specification,
            regressors=(),
            aliased=(),
            cdf=self.likelihood.cdf_at(self.estimate.params),
        )
        return self.model.of(null, self.sample).solve(FitOptions()).estimate.loglike


class SingleResults(CatGLMResults):
    """The fit of one (ratio, cdf, design) model."""

    _fit: SingleFit

    @property
    def equations(self) -> tuple[Any, ...]:
        """The category of each equation, and last the one that has none."""
        return self._fit.equations

    @property
    def alpha(self) -> float | None:
        """The penalty's strength, as given or cross-validated; None without one."""
        return self._fit.options.keywords().get("alpha")

    def student_df(self, alpha: float = 0.05, method: str = "wald") -> pd.Series:
        """Return the estimated degrees of freedom of `cdf="student"`, with an interval.

        Parameters
        ----------
        alpha : float
            One minus the coverage.
        method : {"wald", "profile"}
            A Wald interval is symmetric in log(df). At the normal limit only a profile exists.

        Returns
        -------
        Series
            `estimate`, `lower` and `upper`.
        """
        if not isinstance(self._fit.likelihood.cdf, StudentFamily):
            raise ValueError(
                f"This fit's cdf is {self._fit.likelihood.cdf.name}. Pass cdf='student' to estimate"
                " the df."
            )
        logs = np.append(
            self._fit.estimate.params[-1],
            self.conf_int(alpha, method, self._fit.specification.names[-1]).to_numpy(),
        )
        return pd.Series(
            np.where(logs >= NORMAL_LIMIT, np.inf, np.exp(np.minimum(logs, NORMAL_LIMIT))),
            ["estimate", "lower", "upper"],
        )
