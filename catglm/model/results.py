"""Fitted results: statsmodels' attributes, and the tools of `catglm.inference` as methods."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults

from catglm.core import Array
from catglm.core.estimation import Estimate
from catglm.core.information import Covariance
from catglm.formula.sample import RemovedSample, Sample
from catglm.inference import (
    derived,
    goodness,
    intervals,
    margins,
    odds_ratios,
    prediction,
    resampling,
    residuals,
    scoring,
    term_tests,
    wald,
)
from catglm.inference.protocol import FitOptions, ModelTerm, marked, qualified
from catglm.inference.sandwich import sandwich
from catglm.messages import warn
from catglm.model import saving, summary
from catglm.model.findings import findings
from catglm.model.statistics import FitStatistics


class CatGLMResults(FitStatistics, LikelihoodModelResults):
    """A fitted model: plain, choice or tree.

    Attributes
    ----------
    model : CatGLM
    search_path : DataFrame or None
        For a fit that a search chose, the steps that it took.
    """

    scale = 1.0
    k_constant = 1
    _use_t = False

    def __init__(self, model: Any, estimate: Estimate, options: FitOptions) -> None:
        self.model, self.estimate, self.options = model, estimate, options
        self.search_path: pd.DataFrame | None = None

    # The protocol of catglm.inference.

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
        """The single (ratio, cdf, design) fits that make up this one."""
        raise NotImplementedError

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance that `cov_type` names, as a square root."""
        if self.cov_type == "nonrobust":
            return self.estimate.covariance
        return sandwich(
            self.specification,
            self.sample,
            self.estimate.params,
            self.estimate.covariance,
            self.cov_type,
        )

    def score(self) -> Array:
        """Return the gradient of the log-likelihood at the estimates."""
        return self.model.score(self.estimate.params)

    def refit(
        self,
        changes: Mapping[ModelTerm, str | None] | None = None,
        sample: Sample | None = None,
        start: Any = None,
        **options: Any,
    ) -> Any:
        """Fit a variant without warnings. This serves the tools; users want `fit`."""
        raise NotImplementedError

    def clustered(self, groups: Any, strata: Any = None) -> CatGLMResults:
        """Return the same model with errors clustered by `groups`, within any `strata`."""
        return self.fit(cov_type="cluster", cov_kwds={"groups": groups, "strata": strata})

    def fit(self, start_params: Any = None, **options: Any) -> CatGLMResults:
        """Fit the same model under other options of `CatGLM.fit`; with none, return this fit."""
        if start_params is None and not options:
            return self
        self.sample.require_rows("Fitting again")
        results = self.model.fit(start_params, **{**asdict(self.options), **options})
        results.search_path = self.search_path
        return results

    def announce(self) -> None:
        """Finish the covariance, which may refuse the clusters, and give the fit's warnings."""
        _ = self.covariance
        for finding in findings(self):
            if finding.category is not None:
                warn(finding.text, finding.category)

    # Estimates.

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.specification.names)

    def _labelled(self, values: Array) -> pd.Series:
        return pd.Series(values, self._index, copy=True)

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._labelled(self.estimate.params)

    @property
    def bse(self) -> pd.Series:
        """The standard errors; NaN for diverging parameters."""
        return self._labelled(intervals.standard_errors(self))

    @property
    def tvalues(self) -> pd.Series:
        """The z statistics."""
        return self.summary_frame()["z"].rename(None)

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values of the z statistics."""
        return self.summary_frame()["pvalue"].rename(None)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `estimate`, `se`, `z`, `pvalue`, `lower` and `upper` for each parameter."""
        return wald.estimate_table(
            self.estimate.params, intervals.standard_errors(self), self._index, alpha
        )

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """Return the covariance of the parameters, of some of them, or of linear combinations."""
        if r_matrix is not None:
            left, right = (
                wald.combination_root(self, np.atleast_2d(m), cov_p)
                for m in (r_matrix, r_matrix if other is None else other)
            )
            return left @ right.T * (scale or 1.0)
        root = np.where(wald.without_errors(self)[:, None], np.nan, self.covariance.root)
        matrix = pd.DataFrame(
            root @ root.T * (scale or 1.0) if cov_p is None else cov_p,
            self._index,
            self._index,
            copy=False,
        )
        if column is None:
            return matrix
        return (matrix.loc if np.asarray(column).dtype.kind in "UO" else matrix.iloc)[
            column, column
        ]

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """The covariance, under statsmodels' other name for it."""
        return self.cov_params()

    @property
    def cov_type(self) -> str:
        """The kind of covariance: "nonrobust", "HC0" or "cluster"."""
        return self.options.cov_type or "nonrobust"

    @property
    def converged(self) -> bool:
        """Whether the estimates are at a maximum. A separated fit has none."""
        return self.estimate.converged

    @property
    def diverging(self) -> list[str]:
        """The parameters that have no finite estimate."""
        return [
            self.specification.names[position]
            for position in np.flatnonzero(self.estimate.diverging)
        ]

    @property
    def aliased(self) -> list[str]:
        """The columns that were dropped because others determine them."""
        return [
            qualified(node, marked(r.effect, r.name))
            for node, part in self.components.items()
            for r in part.specification.aliased
        ]

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """What the solver reports."""
        estimate = self.estimate
        return {
            "converged": self.converged,
            "iterations": estimate.iterations,
            "decrement": estimate.decrement,
            "binding_constraints": estimate.n_binding,
            "penalty": estimate.penalty,
        }

    @property
    def mle_settings(self) -> dict[str, Any]:
        """The options of the fit."""
        return {"optimizer": self.options.method, **asdict(self.options)}

    # Prediction and tools.

    def predict(
        self,
        new: Any = None,
        which: str = "prob",
        *,
        scores: Any = None,
        offset: Any = None,
        exog: Any = None,
    ) -> Any:
        """Predict for each row.

        Parameters
        ----------
        new : DataFrame, optional
            By default, the rows that were fitted. A row with a missing value gives NaN. For a
            choice model, long data, which give a row for each case.
        which : {"prob", "cumulative", "linear", "class", "mean"}
            The probabilities; P(Y <= j); eta; the most probable category; or the mean score. A
            tree also has "marginal", P(node), and "conditional", P(child | node).
        scores : list or dict, optional
            For "mean". By default numeric categories score themselves, and others 1, 2, ...
        offset : array-like, optional
            The new rows' offset, if the fit's was a vector.
        exog : DataFrame, optional
            statsmodels' name for `new`.

        Returns
        -------
        DataFrame, or a Series for "class" and "mean"
        """
        return self.model.predict(
            self.estimate.params, exog if new is None else new, which, scores=scores, offset=offset
        )

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """The fitted probabilities."""
        return self.predict()

    anova = term_tests.anova
    bootstrap = resampling.bootstrap
    conf_int = intervals.conf_int
    confusion_table = scoring.confusion_table
    delta_method = derived.delta_method
    get_margeff = margins.get_margeff
    get_prediction = prediction.get_prediction
    goodness_of_fit = goodness.goodness_of_fit
    intercepts = derived.intercepts
    observed_expected = residuals.observed_expected
    odds_ratios = odds_ratios.odds_ratios
    parallel_test = term_tests.parallel_test
    prediction_scores = scoring.prediction_scores
    profile_likelihood = intervals.profile_likelihood
    rescaled = derived.rescaled
    residuals = residuals.residuals
    scale_test = term_tests.scale_test
    simulate = resampling.simulate
    slopes_by_cut = derived.slopes_by_cut
    standardized = margins.standardized
    t_test = wald.t_test
    wald_test = wald.wald_test
    wald_test_terms = wald.wald_test_terms
    call = summary.call
    summary2 = summary.summary2
    summary = summary.summary

    def t_test_pairwise(self, *arguments: Any, **options: Any) -> None:
        """Refuse: a term's columns do not map to single parameters here."""
        raise NotImplementedError(
            "t_test_pairwise does not apply. Compare levels with t_test('g[T.b] = g[T.c]') or"
            " standardized('g')."
        )

    def initialize(self, *arguments: Any, **options: Any) -> None:
        """Refuse: results are not changed in place."""
        raise NotImplementedError(
            "initialize does not apply. Use fit(start_params=...) for a new fit."
        )

    # Saving.

    def remove_data(self) -> None:
        """Forget the rows. Estimates, the summary and prediction on new data still work."""
        _ = self.covariance, self.llnull
        sample = RemovedSample(self.sample.response, self.sample.provenance, self.sample.totals)
        self.model = type(self.model).of(self.specification, sample)

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Write the fit to a path or a binary file. The fit itself is unchanged.

        Parameters
        ----------
        fname : str, path or file
        remove_data : bool
            Leave out the rows, and so the tools that need them.
        """
        content = pickle.dumps(
            saving.Saved(saving.state_of(self, with_rows=not remove_data)), protocol=4
        )
        if isinstance(fname, str | os.PathLike):
            Path(fname).write_bytes(content)
        else:
            fname.write(content)

    load = staticmethod(saving.load)

    def __copy__(self) -> CatGLMResults:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return saving.restore, (saving.state_of(self),)

    @property
    def _results(self) -> CatGLMResults:
        # statsmodels' MICE unwraps results through this name.
        return self

    def __repr__(self) -> str:
        status = "" if self.converged else ", separated" if self.diverging else ", not converged"
        return (
            f"<{type(self.model).__name__} fit: {self.specification}; llf {self.llf:.6f},"
            f" {len(self.estimate.params)} parameters, nobs {self.nobs:,}{status}>"
        )

    def _repr_html_(self) -> str:
        return self.summary().as_html()
