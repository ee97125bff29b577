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
from catglm.models.choice.mixed.likelihood import SimulatedLikelihood, Simulation
from catglm.models.choice.mixed.tastes import Tastes

PILOT_DRAWS, FIRST_DRAWS, MOST_DRAWS = 64, 512, 65_536
ADAPTING_DRAWS = (256, 2048)
STEPS_BETWEEN_ADAPTING, MOST_ADAPTING = 3, 15
# Working parameters that move less than this leave the people's posteriors where they were.
AT_REST = 0.25
# Simulation errors, in standard errors: the aim, and what will do once draws are dear.
AIM, ACCEPTABLE, DEAR_DRAWS = 0.03, 0.1, 4096
# Standard errors that a unit of error in the log-likelihood counts as, for up to 1,000 people.
LOGLIKE_WEIGHT = 0.25
# An error this large means that the climb has left the adapted draws behind.
STALE = 0.3
ROUGH = 1e-2
# A spread within this many standard errors of 0 is 0, but for the draws' own asymmetry.
NO_SPREAD = 0.05


class Settled(NamedTuple):
    """A fit, its likelihood, and its largest simulation error in standard errors."""

    estimate: Estimate
    objective: SimulatedLikelihood
    error: float


def first_guess(tastes: Tastes, logit: Array) -> Array:
    """Spread the conditional logit's coefficients a little, giving working parameters."""
    means = logit * tastes.spreads
    own = means[tastes.random]
    spreads = np.where(tastes.signs, 0.5, np.clip(np.abs(own), 0.3, 3.0))
    means[tastes.random] = np.where(tastes.signs, np.log(np.maximum(tastes.signs * own, 0.05)), own)
    return np.append(means, np.diag(spreads)[tastes.dispersion.entries])


def _turned(objective: SimulatedLikelihood, params: Array) -> tuple[SimulatedLikelihood, Array]:
    """Reverse the draws and the columns of L whose diagonal is negative, which changes nothing."""
    tastes, draws = objective.tastes, objective.draws
    negative = tastes.factor(params).diagonal() < 0
    if not negative.any():
        return objective, params
    signs = 1.0 - 2 * negative
    params = params * np.append(np.ones(tastes.n_columns), signs[tastes.dispersion.entries[1]])
    if objective.adapted:
        return objective.proposing(objective.proposals * signs[:, None]), params
    mirrored = tuple(sorted({*np.flatnonzero(negative).tolist()} ^ {*draws.mirrored}))
    return replace(objective, draws=replace(draws, mirrored=mirrored)), params


def _with_count(objective: SimulatedLikelihood, count: int) -> SimulatedLikelihood:
    return replace(objective, draws=replace(objective.draws, count=count))


def _adapted(objective: SimulatedLikelihood, params: Array) -> SimulatedLikelihood:
    """Move each person's draws to their posterior at these parameters."""
    count = int(np.clip(objective.draws.count // 2, *ADAPTING_DRAWS))
    found = _with_count(objective, count).map(Simulation.posterior_proposals, params)
    return objective.proposing(np.concatenate(list(found)))


def _pilot(
    objective: SimulatedLikelihood, settings: Settings
) -> tuple[SimulatedLikelihood, Solution]:
    """Climb with few draws. In a panel, where most plain ones have no weight, adapt them too."""
    count, rough = objective.draws.count, replace(settings, tol=ROUGH)
    few = _with_count(objective, min(PILOT_DRAWS, count))
    if all(batch.repeats.sum(axis=1).max() <= 1 for batch in objective.batches):
        return objective, maximize(few, objective.start, rough)
    # A long climb would leave the draws behind, and could exploit the gaps between them.
    short = replace(rough, maxiter=min(STEPS_BETWEEN_ADAPTING, settings.maxiter))
    solution = maximize(few, objective.start, short)
    few = _with_count(few, min(2 * PILOT_DRAWS, count))
    for _ in range(MOST_ADAPTING):
        if (before := solution.point).value == -np.inf:
            break
        few = _adapted(few, before.params)
        solution = maximize(few, before.params, short, before.information)
        if np.abs(solution.point.params - before.params).max() < AT_REST:
            break
    return _adapted(_with_count(few, count), solution.point.params), solution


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
) -> tuple[Estimate, SimulatedLikelihood]:
    """Give the verdict, with the likelihood under which every spread is positive."""
    if solution.point.value == -np.inf:
        raise FitError("The log-likelihood is not finite at the start. Check start_params.")
    fit, tastes = judge(objective, solution, information, maxiter), objective.tastes
    objective, params = _turned(objective, solution.point.params.copy())
    if solution.inverse is None or not (fit.converged and maxiter):
        return fit, objective
    entries, (rows, columns) = slice(tastes.n_columns, None), tastes.dispersion.entries
    small = np.abs(params[entries]) < NO_SPREAD * np.sqrt(solution.inverse.variances()[entries])
    small &= small[rows == columns][columns]
    if not small.any():
        return fit, objective
    params[entries][small] = 0.0
    public = tastes.to_public(params)
    at_limit = np.append(
        np.zeros(tastes.n_columns, bool), tastes.dispersion.at_limit(public[entries])
    )
    # A singular covariance has many factors, and the draws must suit the one that it is read as.
    params = tastes.to_working(public)
    if not params[entries].any():
        objective = objective.without_proposals()
    elif objective.adapted:
        objective = _adapted(_adapted(objective, params), params)
    loglike = objective.evaluate(params).value
    return replace(fit, params=public, loglike=loglike, at_limit=at_limit), objective


def refine(objective: SimulatedLikelihood, settings: Settings, information: str) -> Settled:
    """Climb from the objective's start, with its draws."""
    with np.errstate(all="ignore"), thread_pool():
        solution = maximize(objective, objective.start, settings)
        return Settled(*_judged(objective, solution, information, settings.maxiter), np.nan)


def settle(
    objective: SimulatedLikelihood, settings: Settings, information: str, add_draws: bool
) -> Settled:
    """Climb with a few draws, then with the objective's, and then with more if `add_draws`."""
    bar = progress_bar(None, "Simulating", unit="passes")
    with np.errstate(all="ignore"), thread_pool(), bar:
        objective, solution = _pilot(replace(objective, tick=bar.update), settings)
        steps, retries = solution.iterations, 2
        while True:
            bar.set_postfix(draws=objective.draws.count, refresh=False)
            last = solution.point
            solution = maximize(objective, last.params, settings, last.information)
            steps += solution.iterations
            error, gap = _error(objective, solution)
            more = _more_draws(objective, error, gap)
            if add_draws and more and solution.stationary:
                objective = _with_count(objective, more)
            elif not (objective.adapted and error > STALE and retries):
                break
            else:
                retries -= 1
            if objective.adapted:
                objective = _adapted(objective, solution.point.params)
        fit, objective = _judged(objective, solution, information, settings.maxiter)
    return Settled(replace(fit, iterations=max(steps, fit.iterations)), objective, error)
