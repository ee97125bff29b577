"""Fitted results: statsmodels' attributes, and the tools of `catglm.inference` as methods."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults

from catglm.core import Array
from catglm.core.penalties.table import PENALTY_KEYWORDS
from catglm.inference.diagnostics import accuracy, goodness, residuals, simulation
from catglm.inference.effects import coefficients, margins, odds_ratios, prediction, standardization
from catglm.inference.hypotheses import intervals, term_tests, wald
from catglm.inference.parameters import marked, qualified
from catglm.inference.variance import bootstrap
from catglm.results import summary
from catglm.results.fit import BaseFit
from catglm.results.statistics import FitStatistics
from catglm.saving.file import Saved, load

P = ParamSpec("P")
R = TypeVar("R")


def tool(function: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], R]:
    """Make a function of a `Fit` into a method of the results."""

    @wraps(function)
    def method(self: Any, /, *arguments: P.args, **options: P.kwargs) -> R:
        return function(self._fit, *arguments, **options)

    return method


class CatGLMResults(FitStatistics, LikelihoodModelResults):
    """A fitted model of any kind."""

    scale = 1.0
    k_constant = 1

    def __init__(self, fit: BaseFit) -> None:
        self._fit = fit

    @property
    def model(self) -> Any:
        """The model that was fitted."""
        return self._fit.model

    @property
    def search_path(self) -> pd.DataFrame | None:
        """For a fit that a search chose, the steps that it took."""
        return self._fit.search_path

    @property
    def use_t(self) -> bool:
        """Whether intervals and tests refer to Student's t, as they do under clusters."""
        return bool(np.isfinite(self._fit.covariance.df))

    def clustered(self, groups: Any, strata: Any = None) -> CatGLMResults:
        """Return the same model with errors clustered by `groups`, within any `strata`."""
        return self.fit(cov_type="cluster", cov_kwds={"groups": groups, "strata": strata})

    def fit(self, start_params: Any = None, **options: Any) -> CatGLMResults:
        """Fit the same model under other options of `CatGLM.fit`; with none, return this fit."""
        if start_params is None and not options:
            return self
        self._fit.sample.require_rows("Fitting again")
        kept = self._fit.options.keywords()
        if "cov_type" in options:
            kept.pop("cov_kwds", None)
        if "penalty" in options:
            kept = {name: kept[name] for name in kept if name not in PENALTY_KEYWORDS}
        results = self.model.fit(start_params, **kept | options)
        results._fit.search_path = self.search_path
        return results

    # Estimates.

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self._fit.specification.names)

    def _labelled(self, values: Array) -> pd.Series:
        return pd.Series(values, self._index, copy=True)

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._labelled(self._fit.estimate.params)

    @property
    def bse(self) -> pd.Series:
        """The standard errors; NaN for diverging parameters."""
        return self._labelled(intervals.standard_errors(self._fit))

    @property
    def tvalues(self) -> pd.Series:
        """The z statistics, or the t statistics if `use_t`."""
        return self.summary_frame()["z"].rename(None)

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values of `tvalues`."""
        return self.summary_frame()["pvalue"].rename(None)

    summary_frame = tool(intervals.summary_frame)

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """Return the covariance of the parameters, of some of them, or of linear combinations."""
        wald.require_errors(self._fit, "A covariance")
        if r_matrix is not None:
            left, right = (
                wald.combination_root(self._fit, np.atleast_2d(m), cov_p)
                for m in (r_matrix, r_matrix if other is None else other)
            )
            return left @ right.T * (scale or 1.0)
        root = np.where(
            np.isnan(intervals.standard_errors(self._fit))[:, None],
            np.nan,
            self._fit.covariance.root,
        )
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
        """The kind of covariance: "nonrobust", "HC0", "cluster" or "replicate"."""
        return self._fit.options.variance.name

    @property
    def effective_df(self) -> float:
        """The number of parameters, or what a shrinkage penalty leaves of it."""
        return self._fit.effective_df

    @property
    def converged(self) -> bool:
        """Whether the estimates are at a maximum. A separated fit has none."""
        return self._fit.estimate.converged

    @property
    def diverging(self) -> list[str]:
        """The parameters that have no finite estimate."""
        return [
            self._fit.specification.names[position]
            for position in np.flatnonzero(self._fit.estimate.diverging)
        ]

    @property
    def aliased(self) -> list[str]:
        """The columns that were dropped because others determine them."""
        return [
            qualified(node, marked(r.effect, r.name))
            for node, part in self._fit.components.items()
            for r in part.specification.aliased
        ]

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """What the solver reports."""
        estimate = self._fit.estimate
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
        return {"optimizer": self._fit.options.method, **self._fit.options.keywords()}

    # Prediction and tools.

    def predict(
        self,
        new: Any = None,
        which: str = "prob",
        *,
        offset: Any = None,
        exog: Any = None,
        **options: Any,
    ) -> Any:
        """Predict for each row.

        Parameters
        ----------
        new : DataFrame, optional
            By default, the rows that were fitted. A row with a missing value gives NaN. For a
            choice model, long data, which give a row for each case.
        which : {"prob", "cumulative", "exceedance", "mean", "quantile", "class", "linear"}
            The probabilities; P(Y <= j); P(Y > threshold); the mean score; quantiles; the most
            probable category; or eta. A tree also has "marginal", P(node), and "conditional",
            P(child | node). A choice model has "logsum".
        offset : array-like, optional
            The new rows' offset, if the fit's was a vector.
        exog : DataFrame, optional
            statsmodels' name for `new`.
        **options
            scores : list or dict
                For "mean" and "quantile". By default numeric categories score themselves, and for
                a mean others score 1, 2, ...
            threshold : value or list
                For "exceedance"; by default every cut.
            q, interpolate
                For "quantile": its share or shares (0.5), and whether to interpolate between
                categories as rms::orm does (False).
            unseen : {"error", "nan", "reference", "average"}
                What a level that the fit never saw gives; by default an error.
            effects : {"fitted", "population", "zero"}
                With random terms, which effects to predict at.

        Returns
        -------
        DataFrame, or a Series if there is one value for each row
        """
        fit, rows = self._fit, exog if new is None else new
        return prediction.predict_at(
            fit.specification, fit.sample, fit.estimate.params, rows, which, offset, **options
        )

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """The fitted probabilities."""
        return self.predict()

    anova = tool(term_tests.anova)
    bootstrap = tool(bootstrap.bootstrap)
    conf_int = tool(intervals.conf_int)
    confusion_table = tool(accuracy.confusion_table)
    delta_method = tool(coefficients.delta_method)
    get_margeff = tool(margins.get_margeff)
    get_prediction = tool(prediction.get_prediction)
    goodness_of_fit = tool(goodness.goodness_of_fit)
    intercepts = tool(coefficients.intercepts)
    observed_expected = tool(residuals.observed_expected)
    odds_ratios = tool(odds_ratios.odds_ratios)
    parallel_test = tool(term_tests.parallel_test)
    prediction_scores = tool(accuracy.prediction_scores)
    profile_likelihood = tool(intervals.profile_likelihood)
    rescaled = tool(coefficients.rescaled)
    residuals = tool(residuals.residuals)
    scale_test = tool(term_tests.scale_test)
    simulate = tool(simulation.simulate)
    slopes_by_cut = tool(coefficients.slopes_by_cut)
    standardized = tool(standardization.standardized)
    t_test = tool(wald.t_test)
    wald_test = tool(wald.wald_test)
    wald_test_terms = tool(wald.wald_test_terms)
    call = tool(summary.call)
    summary2 = tool(summary.summary2)
    summary = tool(summary.summary)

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
        self._fit.remove_data()

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Write the fit to a path or a binary file. The fit itself is unchanged.

        Parameters
        ----------
        fname : str, path or file
        remove_data : bool
            Leave out the rows, and so the tools that need them.
        """
        self._saved(with_rows=not remove_data).write(fname)

    load = staticmethod(load)

    def _saved(self, with_rows: bool) -> Saved:
        return Saved.of(self.model.kind, self.model.state(with_rows), self._fit.state())

    def __dir__(self) -> list[str]:
        # statsmodels' base class brings these two, which only refuse.
        return sorted({*super().__dir__()} - {"initialize", "t_test_pairwise"})

    def __copy__(self) -> CatGLMResults:
        return type(self)(copy.copy(self._fit))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self._saved(with_rows=True).__reduce_ex__(protocol)

    @property
    def _results(self) -> CatGLMResults:
        # statsmodels' MICE unwraps results through this name.
        return self

    def __repr__(self) -> str:
        status = "" if self.converged else ", separated" if self.diverging else ", not converged"
        return (
            f"<{type(self.model).__name__} fit: {self._fit.specification}; llf {self.llf:.6f},"
            f" {len(self._fit.estimate.params)} parameters, nobs {self.nobs:,}{status}>"
        )

    def _repr_html_(self) -> str:
        return self.summary().as_html()
