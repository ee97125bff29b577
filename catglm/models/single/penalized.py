"""Fit a model under a shrinkage penalty: at one alpha, along a path, or cross-validated."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.information import Covariance
from catglm.core.optimize.verdict import Estimate
from catglm.core.penalties.descent import Descent, Solution
from catglm.core.penalties.freedom import effective_df
from catglm.core.penalties.shrinkage import Shrinkage
from catglm.data.sample import Sample
from catglm.inference.options import FitOptions
from catglm.inference.progress import progress_bar
from catglm.inference.specification import Specification
from catglm.messages import CrossingWarning, FitError, warn
from catglm.models.single.fit import SingleFit
from catglm.models.single.folds import Folds

if TYPE_CHECKING:
    from catglm.models.single.model import SingleModel

N_ALPHAS = 100
# Where a path ends, beside the alpha at which the lasso is empty. Fewer rows saturate sooner.
_DEPTH, _DEPTH_IF_WIDE = 1e-4, 1e-2
# A ridge is never empty, so its path starts where that of this much lasso would.
_LEAST_L1_SHARE = 1e-2
# What a last step may promise, beside the objective: in a fit, in a fold, and along a path.
_FIT_TOLERANCE, _FOLD_TOLERANCE, _PATH_TOLERANCE = 1e-15, 1e-7, 1e-13
# A path with more rows times parameters than this settles for fewer digits.
_LARGE_CELLS, _LARGE_PATH_TOLERANCE = 2_000_000, 1e-8
# The search for the best alpha ends this many values after the score has clearly turned upwards.
_PATIENCE = 8


class Walk:
    """One model's way down the path of a penalty."""

    def __init__(self, model: SingleModel, options: FitOptions) -> None:
        assert isinstance(options.penalty, Shrinkage)
        self.options, self.shrinkage = options, options.penalty
        self.model = model.for_penalty(self.shrinkage)
        self.problem = self.model.penalized_problem(self.shrinkage)
        self.weight = float(model.sample.totals.counts.sum())
        share, full = self.shrinkage.l1_share, self.problem.layout.norm
        self._norm = full.scaled(share, 1 - share)
        self._descent = Descent(self.problem.loss, self._norm, self.problem.start, options.maxiter)
        self.lasso_limit = float(full.entries(self._descent.point.gradient).max(initial=0.0))
        self.shape = model.sample.totals.n_observations, self.problem.layout.size

    def solve(self, alpha: float, tol: float | None = None) -> Solution:
        """Move on to `alpha`. The user's own `tol`, in units of log-likelihood, comes first."""
        if tol is None:
            tol = _LARGE_PATH_TOLERANCE if math.prod(self.shape) > _LARGE_CELLS else _PATH_TOLERANCE
        if self.options.tol:
            tol = self.options.tol / (self.weight * self._descent.point.value)
        return self._descent.solve(alpha, tol)

    def require_maximum(self) -> None:
        """Refuse an alpha of 0 unless the unpenalized estimates are finite and unique."""
        plain = self.model.solve(FitOptions())
        if plain.specification.aliased or not plain.estimate.converged:
            raise FitError(
                "At alpha=0 this model has no single maximum: its columns are collinear, or they"
                " separate the response. Pass only positive alphas."
            )

    def params(self, solution: Solution) -> Array:
        """Return the public parameters."""
        return self.problem.to_public(self.problem.layout.to_params @ solution.theta) + 0.0

    def effective_df(self, solution: Solution) -> float:
        """Return the effective degrees of freedom, intercepts included."""
        loss, norm = self.problem.loss, self._norm.scaled(solution.alpha, solution.alpha)
        with np.errstate(all="ignore"):
            return effective_df(loss.curvature(solution.theta), norm, solution.theta)

    def fit(self, alpha: float) -> SingleFit:
        """Move on to `alpha`, and return the fit there."""
        solution = self.solve(alpha, _FIT_TOLERANCE)
        params = self.params(solution)
        estimate = Estimate(
            params=params,
            covariance=Covariance(np.full((len(params), 1), np.nan)),
            loglike=-self.weight * float(solution.loss),
            diverging=np.zeros(len(params), bool),
            ridge=np.zeros((len(params), 0)),
            at_limit=np.zeros(len(params), bool),
            stationary=bool(solution.converged),
            iterations=solution.iterations,
            decrement=self.weight * abs(solution.decrement),
            n_binding=int(solution.n_binding),
            information=self.options.information,
            penalty=-self.weight * solution.penalty,
            effective_df=self.effective_df(solution),
        )
        options = replace(self.options, penalty=replace(self.shrinkage, alpha=float(alpha)))
        return self.model.fit_type(self.model, estimate, options)


def default_alphas(walks: Sequence[Walk], count: int = N_ALPHAS) -> Array:
    """Return alphas, evenly spaced in logs, from the least that leaves no penalized slope."""
    limit = max(walk.lasso_limit for walk in walks) or 1.0
    crowding = max(size / n for n, size in (walk.shape for walk in walks))
    depth = np.clip(_DEPTH_IF_WIDE * crowding**2, _DEPTH, _DEPTH_IF_WIDE)
    return np.geomspace(
        limit / max(walks[0].shrinkage.l1_share, _LEAST_L1_SHARE), limit * depth, count
    )


class Scores(NamedTuple):
    """The cross-validated mean of -log p at each alpha, and its standard error."""

    score: Array
    se: Array

    def chosen(self, rule: str) -> int:
        """Find the best alpha, or under "1se" the largest within a standard error of it."""
        best = int(self.score.argmin())
        if not np.isfinite(self.score[best]):
            raise FitError(
                "At every alpha, some held-out row has no probability. Pass larger alphas, or make"
                " the local terms global."
            )
        return best if rule == "min" else int((self.score <= (self.score + self.se)[best]).argmax())


def cross_validate(
    specification: Specification,
    sample: Sample,
    parts_on: Callable[[Sample], Iterable[SingleModel]],
    options: FitOptions,
    alphas: Array,
    progress: bool = True,
) -> Iterator[tuple[float, float]]:
    """Yield each alpha's score and its error. `parts_on` gives the models for some of the rows."""
    assert isinstance(options.penalty, Shrinkage)
    rows = sample.in_memory("Cross-validating alpha")
    folds = Folds.of(rows, [specification], options.penalty.cv, options.penalty.seed)
    trials = []
    for number, fold in enumerate(folds.split(rows)):
        for trained, tested in zip(parts_on(fold.training), parts_on(fold.testing)):
            if tested.sample.totals.n_observations:
                walk = Walk(trained, options)
                trials.append((number, walk, tested.of(walk.model.specification, tested.sample)))
    for alpha in progress_bar(alphas, "cross-validation", progress, "alphas"):
        loglikes = np.zeros(len(folds.held_out))
        for number, walk, tested in trials:
            params = walk.params(walk.solve(alpha, _FOLD_TOLERANCE))
            loglikes[number] += tested.derivatives(params, None)[0]
        yield folds.score(loglikes)


def _tuned(model: SingleModel, walk: Walk) -> float:
    """Return the alpha that cross-validation chooses."""
    alphas, found = default_alphas([walk]), []
    for score in cross_validate(
        model.declared, model.sample, lambda rows: [model.on(rows)], walk.options, alphas
    ):
        found.append(score)
        if min(found[-_PATIENCE:])[0] > sum(min(found)):
            break
    chosen = Scores(*np.transpose(found)).chosen(walk.shrinkage.alpha_rule)
    if chosen + 1 < len(found) and np.isinf(found[chosen + 1][0]):
        warn(
            "Cross-validation could not score a weaker penalty, because the cumulative curves cross"
            " at some held-out rows, so alpha may be too large. Use the adjacent or sequential"
            " ratio, or give alpha.",
            CrossingWarning,
        )
    return alphas[chosen]


def penalized_fit(model: SingleModel, options: FitOptions) -> SingleFit:
    """Fit under `options.penalty`, first choosing its alpha if it has none."""
    walk = Walk(model, options)
    return walk.fit(walk.shrinkage.alpha or _tuned(model, walk))
