"""One result from the fits to several imputations of the same data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.inference.effects.estimates import Estimates, combined
from catglm.inference.effects.odds_ratios import OddsRatios, log_odds_ratios
from catglm.inference.effects.prediction import Prediction
from catglm.inference.effects.scenarios import fitted_population
from catglm.inference.effects.standardization import Standardized
from catglm.inference.effects.table import Effects
from catglm.inference.effects.variables import describe_variable
from catglm.inference.hypotheses import wald
from catglm.inference.hypotheses.intervals import kept_in_range
from catglm.inference.hypotheses.term_tests import term_hypotheses
from catglm.inference.pooling import PooledTest, d1, rubin
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import Fit, fit_of
from catglm.inference.report import Report, Reportable, Section, estimate_section
from catglm.messages import as_list, check_choice, listing
from catglm.results.fit import BaseFit
from catglm.results.pooled_checks import require_match
from catglm.results.results import CatGLMResults
from catglm.results.summary import describe_errors, node_facts, parameter_blocks, row_facts

T = TypeVar("T")

_USAGE = "pool takes a list of two or more catglm fits, one for each imputed data set."
# The facts about a model that are the same in every imputation.
_SHARED_FACTS = ("Model", "Categories", "Equation")


def _quartiles(fit: Fit, names: Iterable[str]) -> dict[str, list[float]]:
    """Return the outer quartiles of those variables that have too many values to list."""
    fitted = fitted_population(fit, "odds_ratios(variable=)")
    return {
        name: fitted.quantiles(name, [0.25, 0.75]).tolist()
        for name in names
        if describe_variable(fit.specification, fitted, name).continuous
    }


class PooledResults(Reportable):
    """The fits to imputed data sets, combined by Rubin's rules. `pool` makes it.

    Each tool runs on every fit, with the arguments of its namesake in `CatGLMResults`, and its
    estimates and errors are then pooled. Ratios are pooled as logarithms.

    Attributes
    ----------
    fits : tuple of CatGLMResults
    """

    def __init__(self, fits: Sequence[CatGLMResults], complete_df: float) -> None:
        self.fits, self._complete_df = tuple(fits), complete_df

    def _each(self, tool: Callable[[CatGLMResults], T]) -> Iterator[T]:
        return map(tool, progress_bar(self.fits, "Pooling"))

    def _pooled(self, tool: Callable[[CatGLMResults], T], labels: Callable[[T], pd.Index]) -> T:
        """Run a tool on each fit, and pool what it returns."""
        results = list(self._each(tool))
        first, *others = map(labels, results)
        for number, own in enumerate(others, start=2):
            if not own.equals(first):
                raise ValueError(
                    f"Fits 1 and {number} give different rows, such as"
                    f" {listing(set(own) ^ set(first) or own, 4)}. State the values or the rows"
                    " that you want, or use subgroups that every imputation has."
                )
        return combined(results, lambda parts: rubin(parts, self._complete_df).estimates)

    def _table(self, tool: Callable[[CatGLMResults], pd.DataFrame], alpha: float) -> pd.DataFrame:
        """Pool tables of estimates."""
        tables = list(self._each(tool))
        parts = [
            Estimates(*(np.asarray(table.get(n, np.inf)) for n in ("estimate", "se", "df")))
            for table in tables
        ]
        found = rubin(parts, self._complete_df)
        values, errors, df = found.estimates
        table = wald.estimate_table(values, errors, tables[0].index, alpha, df)
        return table.assign(df=df, fmi=found.fmi)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `estimate`, `se`, `z`, `pvalue`, `lower`, `upper`, `df` and `fmi` by parameter."""
        table = self._table(CatGLMResults.summary_frame, alpha)
        return kept_in_range(table, structure_of(self).specification.parameters)

    @cached_property
    def _estimates(self) -> pd.DataFrame:
        return self.summary_frame()

    def _column(self, name: str) -> pd.Series:
        return self._estimates[name].rename(None).copy()

    @property
    def params(self) -> pd.Series:
        """The means of the estimates."""
        return self._column("estimate")

    @property
    def bse(self) -> pd.Series:
        """The standard errors, from the variance within and between imputations."""
        return self._column("se")

    @property
    def tvalues(self) -> pd.Series:
        """The t statistics."""
        return self._column("z")

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values of the t statistics."""
        return self._column("pvalue")

    @property
    def df(self) -> pd.Series:
        """Barnard and Rubin's degrees of freedom."""
        return self._column("df")

    @property
    def fmi(self) -> pd.Series:
        """The fraction of each parameter's information that is missing."""
        return self._column("fmi")

    @property
    def nobs(self) -> float:
        """The number of observations in each data set."""
        return self.fits[0].nobs

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the lower limits in column 0 and the upper in column 1, as in statsmodels."""
        return self.summary_frame(alpha)[["lower", "upper"]].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """Return the total covariance of the parameters."""
        count = len(self.fits)
        between = pd.DataFrame([fit.params for fit in self.fits]).cov()
        return sum(fit.cov_params() for fit in self.fits) / count + (1 + 1 / count) * between

    def delta_method(
        self, function: Callable[[pd.Series], Any], alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate any smooth function of the parameters in each fit, and pool it."""
        return self._table(lambda fit: fit.delta_method(function), alpha)

    def _d1(
        self, hypotheses: Iterable[tuple[Fit, Array]], targets: Array | float = 0
    ) -> PooledTest:
        values, covariances, dfs = [], [], []
        for fit, combinations in hypotheses:
            root = wald.combination_root(fit, combinations)
            values.append(combinations @ fit.estimate.params - targets)
            covariances.append(root @ root.T * (1 if fit.estimate.converged else np.nan))
            dfs.append(fit.covariance.joint_df(combinations) if len(combinations) else np.inf)
        within = np.mean(covariances, axis=0)
        return d1(np.array(values), within, float(np.mean(dfs)), self._complete_df)

    def wald_test(self, r_matrix: Any) -> PooledTest:
        """Test linear hypotheses jointly by D1, such as ``"x = 0, g[T.b] = g[T.c]"``.

        Returns
        -------
        PooledTest
            The F `statistic`, `df`, `df_denom`, `pvalue` and `riv`.
        """
        combinations, targets = wald.linear_constraint(structure_of(self), r_matrix)
        if np.linalg.matrix_rank(combinations) < len(combinations):
            raise ValueError("Some of these hypotheses follow from the others. Leave those out.")
        return self._d1(((fit_of(fit), combinations) for fit in self.fits), targets)

    def anova(self, *, nonlinear: bool = False) -> pd.DataFrame:
        """Test each term by D1, after all others except the interactions that contain it.

        Returns
        -------
        DataFrame
            By term, the F `statistic`, `df`, `df_denom`, `pvalue`, and `riv`, the relative
            increase in variance that is due to the missing values.
        """
        by_fit = [term_hypotheses(fit_of(fit), nonlinear) for fit in self.fits]
        tests = [
            self._d1(hypotheses[term]() for hypotheses in by_fit)
            for term in progress_bar(by_fit[0], "Pooling", unit="terms")
        ]
        table = pd.DataFrame(tests, pd.Index(list(by_fit[0]), name="term"), PooledTest._fields)
        table.attrs["method"] = "D1"
        return table

    def _log_ratios(self, **options: Any) -> OddsRatios:
        fit = structure_of(self)
        if options.get("values") is None:
            # The quartiles of an imputed variable differ, so the first fit's stand for all.
            rows = (row.parameter for row in log_odds_ratios(fit, **options).rows)
            compared = {p.term[0] for p in rows if p.term[0] != p.column}
            if options.keys() - {"by_cut"} and (quartiles := _quartiles(fit, compared)):
                options["values"] = quartiles
        return self._pooled(lambda one: log_odds_ratios(fit_of(one), **options), lambda r: r.index)

    def odds_ratios(
        self, alpha: float = 0.05, *, method: str = "wald", **options: Any
    ) -> pd.DataFrame:
        """Pool `CatGLMResults.odds_ratios`. A profile likelihood cannot be pooled."""
        check_choice("method", method, ["wald"])
        return self._log_ratios(**{n: v for n, v in options.items() if v is not None}).frame(alpha)

    def get_prediction(self, *arguments: Any, **options: Any) -> Prediction:
        """Pool `CatGLMResults.get_prediction`."""
        return self._pooled(
            lambda fit: fit.get_prediction(*arguments, **options), lambda found: found.se.index
        )

    def predict(self, new: Any = None, which: str = "prob", **options: Any) -> Any:
        """Return the mean of the fits' predictions. A class is the most probable on average."""
        if which != "class":
            return sum(self._each(lambda fit: fit.predict(new, which, **options))) / len(self.fits)
        values, response = self.predict(new, **options), structure_of(self).specification.response
        codes = np.where(values.isna().any(axis=1), -1, values.to_numpy().argmax(axis=1))
        classes = pd.Categorical.from_codes(codes, values.columns, response.has_order)
        return pd.Series(classes, values.index, name=response.name)

    def get_margeff(self, *arguments: Any, **options: Any) -> Effects:
        """Pool `CatGLMResults.get_margeff`."""
        return self._pooled(
            lambda fit: fit.get_margeff(*arguments, **options), lambda found: found.se.index
        )

    def standardized(self, by: Any, values: Any = None, **options: Any) -> Standardized:
        """Pool `CatGLMResults.standardized`. A number's default values are the first fit's."""
        if values is None and not isinstance(by, Mapping):
            groups = self.fits[0].standardized(by, **options).means.se.index
            values = {name: list(groups.unique(name)) for name in as_list(by)}
        return self._pooled(
            lambda fit: fit.standardized(by, values, **options), lambda found: found.means.se.index
        )

    def summary(self, alpha: float = 0.05) -> Report:
        """Describe the model, and the pooled estimates with their df and missing information."""
        fit, table = structure_of(self), self.summary_frame(alpha)
        specification = fit.specification
        facts = [
            ["Response", specification.response.name],
            ["Imputations", f"{len(self.fits):,}"],
            *row_facts(fit),
            ["Standard errors", f"Rubin's rules, on each fit's {describe_errors(fit)}"],
        ]
        sections = [Section("facts", facts)]
        nodes = np.array([parameter.node for parameter in specification.parameters])
        for node, part in fit.components.items():
            title = "" if node is None else f"Node {node}"
            described = [fact for fact in part.facts() if fact[0] in _SHARED_FACTS]
            blocks = parameter_blocks(part.specification.parameters, table[nodes == node])
            sections += [
                Section("facts", described + node_facts(fit, node), title),
                estimate_section(blocks, alpha),
            ]
        note = "df are Barnard and Rubin's, and fmi is the fraction of missing information."
        if (worst := table["fmi"].max()) > len(self.fits) / 100:
            note += (
                f" With an fmi of {worst:.2f}, about {np.ceil(100 * worst):.0f} imputations would"
                " make the errors and p-values repeatable."
            )
        sections.append(Section("notes", [[note]]))
        return Report(f"Pooled categorical regression of {specification.response.name}", sections)


def structure_of(results: CatGLMResults | PooledResults, problem: str = _USAGE) -> BaseFit:
    """Return a fit with the model of these results. For pooled ones, it lacks their estimates."""
    return fit_of(results.fits[0] if isinstance(results, PooledResults) else results, problem)


def pool(fits: Iterable[CatGLMResults], *, df: float | None = None) -> PooledResults:
    """Combine the fits of one model to several imputed data sets, by Rubin's rules.

    Parameters
    ----------
    fits : iterable of CatGLMResults
        Two or more fits of any kind, from the same call on each completed data set.
    df : float, optional
        The df of an analysis of complete data. By default the observations less the parameters,
        or for a clustered or survey fit, its own if they are fewer.

    Returns
    -------
    PooledResults

    Raises
    ------
    ValueError
        If the fits differ in their model, categories, levels, spline knots or number of rows, or
        if one is separated, did not converge or has no standard errors.
    """
    results = as_list(fits.values() if isinstance(fits, Mapping) else fits)
    if len(results) < 2:
        raise ValueError(_USAGE)
    require_match([fit_of(fit, _USAGE) for fit in results])
    if df is not None and not (isinstance(df, int | float) and df > 0):
        raise ValueError(f"df must be a positive number, not {df!r}.")
    return PooledResults(results, max(results[0].df_resid, 1.0) if df is None else df)
