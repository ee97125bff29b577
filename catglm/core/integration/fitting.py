"""Fit with more and more quadrature points, until the answer settles."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import NORMAL_LIMIT, Normal
from catglm.core.integration.ladder import Accuracy, Ladder
from catglm.core.integration.objective import MixedObjective
from catglm.core.integration.rules import Rule
from catglm.core.optimize.solver import Settings, Solution, maximize
from catglm.core.optimize.verdict import Estimate, estimate
from catglm.core.threads import thread_pool
from catglm.messages import FitError

_FIRST_TOLERANCE, _FIRST_STEPS = 0.05, 12
_FINAL_TOLERANCE, _FINAL_STEPS = 1e-5, 25
# An entry of the effects' factor is 0 below this, on the logistic scale; a start is at least that.
_NEGLIGIBLE, _LEAST_START = 1e-3, 0.2
# Maxima whose heights differ by less than this are the same.
_TIE = 1e-4
_WEAK_EVIDENCE, _NEAR_ZERO = 1.0, 0.05
# From this standard deviation, on the logistic scale, the effects may be running off to infinity.
# They are if doubling the whole predictor loses less than this, or if they have gone so far that
# the integrand is a step.
_VAST, _NO_LOSS, _STEP_LIKE = 6.0, 0.005, 40.0


class Settled(NamedTuple):
    """A fit, the rule that gave it, and that rule's accuracy."""

    estimate: Estimate
    rule: Rule
    accuracy: Accuracy


def _sizes(objective: MixedObjective, params: Array) -> Array:
    """Return the size of each of the dispersion's parameters, on the logistic scale."""
    rate = objective.likelihood.at(params)[0].guide.rate
    return np.abs(params[objective.coordinates.spread]) * rate


def _snapped(objective: MixedObjective, params: Array) -> Array:
    """Put a variance that is all but 0, or a correlation all but 1, at that limit."""
    params, small = params.copy(), _sizes(objective, params) < _NEGLIGIBLE
    rows, columns = objective.dispersion.entries
    vanishing = np.isin(columns, columns[small & (rows == columns)])
    params[objective.coordinates.spread][small & vanishing] = 0.0
    return params


def off_limits(objective: MixedObjective, params: Array) -> Array:
    """Move a start off any limit of the dispersion, where the score is 0 whatever the data say."""
    params, small = params.copy(), _sizes(objective, params) < 10 * _NEGLIGIBLE
    rows, columns = objective.dispersion.entries
    params[objective.coordinates.spread][small & (rows == columns)] = _LEAST_START
    return params


class _Climbed(NamedTuple):
    objective: MixedObjective
    solution: Solution
    accuracy: Accuracy


def _climb(objective: MixedObjective, ladder: Ladder, settings: Settings, start: Array) -> _Climbed:
    """Climb and add points by turns. A coarse rule may run away, so its climb is a short one."""
    objective, steps = replace(objective, rule=ladder.rules[0]), 0
    rough = len(ladder.rules) > 1
    while True:
        own = replace(settings, maxiter=settings.maxiter - steps)
        if rough:
            own = replace(own, tol=_FIRST_TOLERANCE, maxiter=min(own.maxiter, _FIRST_STEPS))
        solution = maximize(objective, start, own)
        if solution.point.information is None:
            raise FitError(
                "The log-likelihood is not finite at the starting values. Check for an offset or "
                "weights of extreme size, or pass other start_params."
            )
        steps, start = steps + solution.iterations, solution.point.params
        rule, accuracy = ladder.settle(objective, solution.point)
        if rule == objective.rule and not rough:
            return _Climbed(objective, solution._replace(iterations=steps), accuracy)
        objective, rough = replace(objective, rule=rule), False


def _highest(
    objective: MixedObjective, ladder: Ladder, settings: Settings, start: Array | None
) -> _Climbed:
    """Climb once, and again from no variance if the data hardly favor any."""
    (own,), coordinates = objective.starts(settings), objective.coordinates
    best = _climb(
        objective, ladder, settings, own if start is None else off_limits(objective, start)
    )
    without = objective.shapeless.evaluate(own[: coordinates.n_fixed]).value
    # With a few groups of very different sizes, 0 can be a second maximum.
    if without > best.solution.point.value - _WEAK_EVIDENCE and best.solution.stationary:
        own[coordinates.spread] *= _NEAR_ZERO
        other = _climb(objective, ladder, settings, own)
        if other.solution.point.value > best.solution.point.value + _TIE:
            return other
    return best


def _search(
    objective: MixedObjective, ladder: Ladder, settings: Settings, start: Array | None
) -> tuple[_Climbed, Array]:
    """Return the climb and its end. Estimated tails are held against their normal limit."""
    limit = None if start is None else objective.limit(start)
    if not settings.maxiter and start is not None:
        return _climb(limit or objective, ladder, settings, start[: -1 if limit else None]), start
    best = _highest(objective, ladder, settings, None if limit else start)
    params, steps = best.solution.point.params, best.solution.iterations
    if objective.likelihood.has_shape:
        normal = _climb(objective.with_cdf(Normal()), ladder, settings, params[:-1])
        if normal.solution.point.value > best.solution.point.value - _TIE:
            params = np.append(normal.solution.point.params, NORMAL_LIMIT)
            best = normal._replace(solution=normal.solution._replace(iterations=steps))
    return best, _snapped(objective, params)


def _running_away(
    objective: MixedObjective, ladder: Ladder, found: Estimate, settled: bool
) -> Array:
    """Mark the parameters that grow without limit, if the effects alone order each group's rows."""
    coordinates, predictor = objective.coordinates, objective.plain.likelihood.predictor
    params, growing = coordinates.to_working(found.params), np.zeros(len(found.params), bool)
    if (size := _sizes(objective, params).max()) < _VAST or objective.rule.points == 1:
        return growing
    for effect in ("intercept", "global", "local", "stereotype"):
        growing[predictor.positions[effect]] = True
    growing[coordinates.spread] = True
    finest = replace(objective, rule=ladder.rules[-1] if len(ladder.rules) > 1 else objective.rule)
    here, beyond = (finest.evaluate(params * (1 + far * growing)).value for far in (0, 1))
    growing[coordinates.spread][objective.dispersion.n_effects :] = False
    return growing & (beyond > here - _NO_LOSS or (size > _STEP_LIKE and not settled))


def _with_limits(
    objective: MixedObjective, ladder: Ladder, found: Estimate, settled: bool
) -> Estimate:
    """Add to a verdict what only the dispersion can do: reach a limit, or run away."""
    params, at_limit, own = found.params.copy(), found.at_limit.copy(), objective.coordinates.spread
    at_limit[own] = objective.dispersion.at_limit(params[own])
    params[own] = np.where(at_limit[own], params[own].round(), params[own])
    if (growing := _running_away(objective, ladder, found, settled)).any():
        ridge = np.hstack([found.ridge, np.eye(len(params))[:, growing]])
        found = replace(found, diverging=found.diverging | growing, ridge=ridge, stationary=True)
    return replace(found, params=params, at_limit=at_limit)


def fit(
    objective: MixedObjective, ladder: Ladder, settings: Settings, start: Array | None
) -> Settled:
    """Maximize with secants, then judge with the observed information. `start` is public."""
    coordinates = objective.coordinates
    with np.errstate(all="ignore"), thread_pool(objective.large):
        working = None if start is None else coordinates.to_working(start)
        climbed, params = _search(objective, ladder, settings, working)
        steps = climbed.solution.iterations
        final = replace(objective, rule=climbed.objective.rule, exact=True)
        left = min(settings.maxiter - steps, _FINAL_STEPS)
        last = Settings(maxiter=left, tol=settings.tol or _FINAL_TOLERANCE)
        found = estimate(final, last, coordinates.to_public(params), restart="never")
        found = _with_limits(final, ladder, found, climbed.accuracy.settled)
    return Settled(
        replace(found, iterations=steps + found.iterations), final.rule, climbed.accuracy
    )
