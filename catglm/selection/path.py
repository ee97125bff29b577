"""The fits of one model along a path of penalties, and their cross-validation."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from catglm.core import Array
from catglm.core.penalties.descent import Solution
from catglm.core.penalties.shrinkage import FORMS, Shrinkage
from catglm.data.sample import Sample
from catglm.formula.partitions import open_scope
from catglm.formula.scope import caller_names
from catglm.inference.options import FIT_KEYWORDS, FitOptions
from catglm.inference.parameters import qualified
from catglm.inference.progress import progress_bar
from catglm.inference.report import Report, Reportable, Section, number
from catglm.inference.variance.table import design_columns
from catglm.kinds import KINDS, read_model
from catglm.messages import as_list, check_count, listing, warn
from catglm.models.single.model import SingleModel
from catglm.models.single.penalized import (
    N_ALPHAS,
    Scores,
    Walk,
    cross_validate,
    default_alphas,
)
from catglm.models.tree.model import TreeModel
from catglm.results.model import Model
from catglm.results.request import DataOptions, ModelOptions, option_names, sort_options
from catglm.results.results import CatGLMResults

_SUMMARY_ROWS = 12


def _parts(model: Model) -> dict[Any, SingleModel]:
    """Return the single models that make up a model, by node."""
    if isinstance(model, TreeModel):
        return model.nodes
    assert isinstance(model, SingleModel)
    return {None: model}


class PenaltyPath(Reportable):
    """The result of `penalty_path`. Every table has a row for each alpha, from the largest down.

    Attributes
    ----------
    alphas : ndarray
    params : DataFrame
        A column for each parameter, on the scale of the data.
    llf : Series
        The log-likelihood, without the penalty.
    converged : Series
    cv : DataFrame or None
        The `score`, which is the mean of -log p on held-out rows, and its `se`.
    """

    def __init__(
        self,
        model: Model,
        options: FitOptions,
        walks: dict[Any, Walk],
        steps: Sequence[Sequence[Solution]],
        scores: Scores | None,
    ) -> None:
        self._model, self._options, self._scores = model, options, scores
        self._walks, self._steps = walks, steps
        self.alphas = np.array([step[0].alpha for step in steps])
        self._index = pd.Index(self.alphas, name="alpha")
        names = [
            qualified(node, name)
            for node, walk in walks.items()
            for name in walk.model.specification.names
        ]
        values = np.empty((len(steps), len(names)))
        for row, step in zip(values, steps):
            np.concatenate(list(map(Walk.params, walks.values(), step)), out=row)
        self.params = pd.DataFrame(values, self._index, names, copy=False)
        self.llf = self._total("llf", lambda walk, solution: -walk.weight * solution.loss)
        self.converged = self._total("converged", lambda _, solution: not solution.converged) == 0
        self.cv = None if scores is None else pd.DataFrame(scores._asdict(), self._index)

    def _total(self, name: str, measure: Any) -> pd.Series:
        totals = [sum(map(measure, self._walks.values(), step)) for step in self._steps]
        return pd.Series(totals, self._index, name=name)

    @property
    def alpha_min(self) -> float | None:
        """The alpha with the best cross-validated score."""
        return self._scores and float(self.alphas[self._scores.chosen("min")])

    @property
    def alpha_1se(self) -> float | None:
        """The largest alpha whose score is within one standard error of the best."""
        return self._scores and float(self.alphas[self._scores.chosen("1se")])

    @cached_property
    def effective_df(self) -> pd.Series:
        """The effective degrees of freedom, intercepts included."""
        return self._total("effective_df", Walk.effective_df)

    @cached_property
    def standardized_params(self) -> pd.DataFrame:
        """The penalized slopes, for one standard deviation of their columns."""
        spreads = np.concatenate([walk.problem.layout.spreads() for walk in self._walks.values()])
        penalized = ~np.isnan(spreads)
        return self.params.loc[:, penalized] * spreads[penalized]

    @cached_property
    def n_nonzero(self) -> pd.Series:
        """The number of penalized slopes that are not 0."""
        return (self.standardized_params != 0).sum(axis=1).rename("n_nonzero")

    @cached_property
    def terms(self) -> pd.DataFrame:
        """Whether each term is "absent", "global" (its slopes are equal) or "local"."""
        parameters = [
            parameter._replace(node=node)
            for node, walk in self._walks.items()
            for parameter in walk.model.specification.parameters
        ]
        slopes = [position for position, parameter in enumerate(parameters) if parameter.term]
        keys = [(parameters[i].model_term.label, parameters[i].column) for i in slopes]
        index = pd.MultiIndex.from_tuples(keys, names=["term", "column"])
        columns = self.params.iloc[:, slopes].T.set_axis(index).groupby(index.names, sort=False)
        low, high = columns.min(), columns.max()
        freedom = np.maximum(2 * (low != high), 1 * (high != 0)).groupby("term", sort=False).max().T
        words = np.array(["absent", "global", "local"])[freedom.to_numpy(int)]
        return pd.DataFrame(words, freedom.index, freedom.columns)

    def fit(self, alpha: float | str | None = None) -> CatGLMResults:
        """Return the ordinary fit at one alpha.

        Parameters
        ----------
        alpha : float, "min" or "1se", optional
            Any number, or a cross-validated choice. By default the path's `alpha_rule` decides.

        Returns
        -------
        CatGLMResults
        """
        penalty = self._options.penalty
        assert isinstance(penalty, Shrinkage)
        if alpha is None or isinstance(alpha, str):
            rule = replace(penalty, alpha_rule=alpha or penalty.alpha_rule).alpha_rule
            if self._scores is None:
                raise ValueError("This path was not cross-validated. Pass a number for alpha.")
            alpha = self.alphas[self._scores.chosen(rule)]
        return self._model.fit_as_read(**self._options.keywords(), alpha=alpha)

    def summary(self) -> Report:
        """Tabulate some of the alphas, among them those that cross-validation chooses."""
        marks: dict[int, list[str]] = {}
        for rule in ("min", "1se") if self._scores else ():
            marks.setdefault(self._scores.chosen(rule), []).append(rule)  # type: ignore[union-attr]
        shown = {*marks, *np.linspace(0, len(self.alphas) - 1, _SUMMARY_ROWS).astype(int)}
        rows = [["", "alpha", "nonzero", "llf", *(["cv score", "se"] if marks else [])]]
        for i in sorted(shown):
            scores = [] if self.cv is None else map(number, self.cv.iloc[i])
            size, llf = f"{self.n_nonzero.iloc[i]:,}", f"{self.llf.iloc[i]:.3f}"
            rows.append([", ".join(marks.get(i, [])), f"{self.alphas[i]:.4g}", size, llf, *scores])
        walk = next(iter(self._walks.values()))
        title = f"Path of the {walk.shrinkage.form.title}, with {len(self.alphas)} alphas"
        return Report(title, [Section("table", rows)])


def _checked_alphas(alphas: Any) -> Array:
    values = np.asarray(as_list(alphas))
    numbers = values.dtype.kind in "iuf" and values.ndim == 1 and values.size
    if isinstance(alphas, Integral) or not (
        numbers and np.isfinite(values).all() and (values >= 0).all()
    ):
        raise ValueError(
            f"alphas must be a list of finite numbers, 0 or more, not"
            f" {reprlib.repr(alphas)}. To choose only how many, pass n_alphas."
        )
    return np.unique(values.astype(float))[::-1]


def _read(formula: str, scope: Any, keywords: dict[str, Any]) -> tuple[Model, FitOptions]:
    extras = [name for kind in KINDS for name in kind.keywords]
    for_model, for_fit = sort_options(
        keywords, (*option_names(ModelOptions), *option_names(DataOptions), *extras), FIT_KEYWORDS
    )
    if "alpha" in for_fit:
        raise TypeError("penalty_path takes alphas=[...], not alpha.")
    clusters = design_columns(for_fit.get("cov_type"), for_fit.get("cov_kwds"))
    model = read_model(formula, scope, for_model, clusters, extras)
    options = FitOptions.read(for_fit, model.sample.provenance)
    if not isinstance(options.penalty, Shrinkage):
        raise ValueError(f"A path needs one of the penalties {listing(FORMS)}.")
    if isinstance(model, TreeModel) and any(model.declared.node_options.values()):
        raise ValueError(
            "Along a path, every node has the call's penalty and solver options. Remove those from"
            " nodes=, or call catglm(), which cross-validates each node's own alpha."
        )
    return model, options


def penalty_path(
    formula: str,
    data: Any = None,
    alphas: Any = None,
    *,
    penalty: str = "lasso",
    n_alphas: int = N_ALPHAS,
    cv: int | None = None,
    groups: Any = None,
    progress: bool = True,
    eval_env: Any = 0,
    **options: Any,
) -> PenaltyPath:
    """Fit a model at many strengths of a penalty, each from the last, and cross-validate them.

    Parameters
    ----------
    formula, data, eval_env, **options
        As for `catglm`, or for `choice_glm` if `case` and `alternative` are given.
    alphas : list of float, optional
        By default `n_alphas` values, down from the least that sets every slope to 0.
    penalty : {"lasso", "ridge", "elasticnet", "group_lasso", "parallel"}
    n_alphas : int
    cv : int, optional
        The number of folds, or 0 for no cross-validation. By default 5, or 0 if `alphas` is given.
    groups : str or vector, optional
        Clusters, each of which stays in one fold. Those of `cov_kwds` do so too.
    progress : bool
        Show a progress bar if this takes a while.

    Returns
    -------
    PenaltyPath

    Examples
    --------
    >>> from catglm import datasets, penalty_path
    >>> path = penalty_path("pain ~ .", datasets.load_back_pain(), alphas=[0.2, 0.1, 0.01])
    >>> path.n_nonzero.tolist()
    [1, 3, 3]
    """
    check_count("n_alphas", n_alphas, 1)
    alphas = None if alphas is None else _checked_alphas(alphas)
    validated = bool(alphas is None if cv is None else cv)
    keywords = {**options, "penalty": penalty, "cv": cv or None}
    if groups is not None:
        if "cov_kwds" in options:
            raise ValueError("Pass the clusters as groups or in cov_kwds, not both.")
        keywords |= {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    model, fit_options = _read(formula, open_scope(data, caller_names(eval_env)), keywords)
    parts = _parts(model)
    walks = {node: Walk(part, fit_options) for node, part in parts.items()}
    alphas = default_alphas(list(walks.values()), n_alphas) if alphas is None else alphas
    if alphas[-1] == 0:
        for walk in walks.values():
            walk.require_maximum()
    steps = [
        [walk.solve(alpha) for walk in walks.values()]
        for alpha in progress_bar(alphas, "path", progress, "alphas")
    ]
    scores = _scores(model, fit_options, alphas, progress) if validated else None
    path = PenaltyPath(model, fit_options, walks, steps, scores)
    if not path.converged.all():
        warn(
            f"The path did not converge at the alphas {listing(alphas[~path.converged], 3)}. Raise"
            " maxiter, or leave out the smallest alphas.",
            ConvergenceWarning,
        )
    return path


def _scores(model: Model, options: FitOptions, alphas: Array, progress: bool) -> Scores:
    """Cross-validate the alphas."""

    def parts_on(rows: Sample) -> Iterable[SingleModel]:
        return _parts(model.on(rows)).values()

    scores = cross_validate(model.declared, model.sample, parts_on, options, alphas, progress)
    return Scores(*np.transpose(list(scores)))
