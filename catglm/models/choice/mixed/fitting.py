"""Maximize a simulated likelihood, adding draws until its error is far below a standard error."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.optimize.solver import Settings, Solution, maximize
from catglm.core.optimize.verdict import Estimate, judge
from catglm.core.threads import thread_pool
from catglm.inference.progress import progress_bar
from catglm.messages import FitError
from catglm.models.choice.mixed.draws import Draws
from catglm.models.choice.mixed.likelihood import SimulatedLikelihood
from catglm.models.choice.mixed.tastes import Tastes

PILOT_DRAWS, FIRST_DRAWS, MOST_DRAWS = 64, 512, 65_536
# Simulation errors, in standard errors: the aim, and what will do once draws are dear.
AIM, ACCEPTABLE, DEAR_DRAWS = 0.03, 0.1, 4096
# An error of the log-likelihood counts as one of this many standard errors, for a thousand people.
LOGLIKE_WEIGHT = 0.25
ROUGH = 1e-2
# A spread within this many standard errors of 0 is 0, but for the draws' own asymmetry.
NO_SPREAD = 0.05


class Settled(NamedTuple):
    """A fit, its draws, and its largest simulation error in standard errors."""

    estimate: Estimate
    draws: Draws
    error: float


def first_guess(tastes: Tastes, logit: Array) -> Array:
    """Spread the conditional logit's coefficients a little, giving working parameters."""
    means = logit * tastes.spreads
    own = means[tastes.random]
    spreads = np.where(tastes.signs, 0.5, np.clip(np.abs(own), 0.3, 3.0))
    means[tastes.random] = np.where(tastes.signs, np.log(np.maximum(tastes.signs * own, 0.05)), own)
    return np.append(means, np.diag(spreads)[tastes.dispersion.entries])


def _negative(tastes: Tastes, params: Array) -> Array:
    return tastes.factor(params).diagonal() < 0


def _climb(objective: SimulatedLikelihood, last: Solution, settings: Settings) -> Solution:
    """Carry on from a climb with fewer draws, turning its spreads positive."""
    tastes, point = objective.tastes, last.point
    if not (negative := _negative(tastes, point.params)).any():
        return maximize(objective, point.params, settings, point.information)
    signs = np.append(np.ones(tastes.n_columns), (1 - 2 * negative)[tastes.dispersion.entries[1]])
    return maximize(objective, point.params * signs, settings)


def _error(objective: SimulatedLikelihood, solution: Solution) -> tuple[float, float]:
    """Tell how far twice as many other draws would move the estimates, and the log-likelihood."""
    point, draws = solution.point, objective.draws
    if point.information is None or point.value == -np.inf:
        return np.nan, np.nan
    other = replace(objective, draws=Draws(2 * draws.count, draws.seed + 1)).evaluate(point.params)
    inverse = solution.inverse or point.information.forced_inverse()
    shift = np.abs(inverse.times(other.score - point.score)) / np.sqrt(inverse.variances())
    return float(shift.max()), abs(other.value - point.value)


def _more_draws(objective: SimulatedLikelihood, error: float, gap: float) -> int | None:
    """Return the next number of draws to try, or None if these will do."""
    count = objective.draws.count
    size = max(error, LOGLIKE_WEIGHT * gap / max(1.0, objective.n_rows / 1000))
    if count >= MOST_DRAWS or not size > (ACCEPTABLE if count >= DEAR_DRAWS else AIM):
        return None
    return min(count * (2 if size < 1.5 * ACCEPTABLE and count >= DEAR_DRAWS else 4), MOST_DRAWS)


def _judged(
    objective: SimulatedLikelihood, solution: Solution, information: str, maxiter: int
) -> tuple[Estimate, Draws]:
    """Give the verdict, with the draws under which every spread is positive."""
    if solution.point.value == -np.inf:
        raise FitError("The log-likelihood is not finite at the start. Check start_params.")
    tastes, params = objective.tastes, solution.point.params.copy()
    fit = judge(objective, solution, information, maxiter)
    turned = set(np.flatnonzero(_negative(tastes, params)).tolist()) ^ set(objective.draws.mirrored)
    draws = replace(objective.draws, mirrored=tuple(sorted(turned)))
    if solution.inverse is not None and fit.converged and maxiter:
        pivots = tastes.n_columns + np.flatnonzero(np.equal(*tastes.dispersion.entries))
        small = np.abs(params[pivots]) < NO_SPREAD * np.sqrt(solution.inverse.variances()[pivots])
        if small.any():
            params[pivots[small]] = 0.0
            public = tastes.to_public(params)
            value = replace(objective, draws=draws).evaluate(tastes.to_working(public)).value
            limits = tastes.dispersion.at_limit(public[tastes.n_columns :])
            at_limit = np.append(np.zeros(tastes.n_columns, bool), limits)
            fit = replace(fit, params=public, loglike=value, at_limit=at_limit)
    return fit, draws


def refine(objective: SimulatedLikelihood, settings: Settings, information: str) -> Settled:
    """Climb from the objective's start, with its draws."""
    with np.errstate(all="ignore"), thread_pool():
        solution = maximize(objective, objective.start, settings)
        return Settled(*_judged(objective, solution, information, settings.maxiter), np.nan)


def settle(
    objective: SimulatedLikelihood, settings: Settings, information: str, add_draws: bool
) -> Settled:
    """Climb with a few draws, then with the objective's, and then with more if `add_draws`."""
    pilot = replace(objective.draws, count=min(PILOT_DRAWS, objective.draws.count))
    bar = progress_bar(None, "mixed logit", unit="passes")
    objective = replace(objective, tick=bar.update)
    with np.errstate(all="ignore"), thread_pool(), bar:
        rough = replace(settings, tol=ROUGH)
        solution = maximize(replace(objective, draws=pilot), objective.start, rough)
        steps = solution.iterations
        while True:
            bar.set_postfix(draws=objective.draws.count, refresh=False)
            solution = _climb(objective, solution, settings)
            steps += solution.iterations
            error, gap = _error(objective, solution)
            more = _more_draws(objective, error, gap)
            if not (add_draws and more and solution.stationary):
                break
            objective = replace(objective, draws=replace(objective.draws, count=more))
        fit, draws = _judged(objective, solution, information, settings.maxiter)
    return Settled(replace(fit, iterations=max(steps, fit.iterations)), draws, error)
