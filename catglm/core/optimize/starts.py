"""Find the global maximum: good starts, and seeded restarts where one start cannot be trusted."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import NORMAL_LIMIT, Normal, Student
from catglm.core.optimize.problem import Problem
from catglm.core.optimize.separation import separating_directions
from catglm.core.optimize.solver import Solution

_RESTARTS = 10
_RESTARTS_IF_MULTIMODAL = 40
_RESTART_ROWS = 1500
# Enough precision to tell maxima apart; only the winner is refined.
_ROUGH = 1e-3
_WIDEST_LOG_SCALE = 20.0
_STUDENT_GRID = (30.0, 8.0, 3.0, 1.0)


# When to restart a likelihood that may have several maxima. A search has no use for the best
# point of a separated candidate, which cannot win.
Restart = Literal["always", "unless separated", "never"]


def _value(solution: Solution) -> float:
    return solution.point.value


def _stereotype_starts(problem: Problem) -> list[Array]:
    """Start from rank-one approximations to a rough fit with local slopes."""
    predictor = problem.likelihood.predictor
    free = replace(predictor, n_local=predictor.n_local + predictor.n_stereotype, n_stereotype=0)
    relaxed = replace(problem, likelihood=replace(problem.likelihood, predictor=free))
    rough = free.split(relaxed.climb(relaxed.null_start(), maxiter=3).point.params)
    slopes = rough.local[predictor.n_local :]
    patterns = [*np.linalg.svd(slopes, full_matrices=False)[2][:2], np.ones(predictor.n_equations)]
    starts = []
    for pattern in patterns:
        phi = pattern / math.copysign(max(abs(pattern[0]), 1e-3), pattern[0])
        coefficients = rough._replace(
            local=rough.local[: predictor.n_local],
            stereotype=slopes @ phi / (phi @ phi),
            phi=phi[1:],
        )
        starts.append(coefficients.flat())
    return starts


def _first_climb(problem: Problem, **changes: Any) -> Solution:
    stereotype = problem.likelihood.predictor.n_stereotype
    starts = _stereotype_starts(problem) if stereotype else [problem.null_start()]
    return max((problem.climb(start, **changes) for start in starts), key=_value)


def _restarts(problem: Problem, best: Array) -> Iterator[Array]:
    """Yield starts near other maxima, which arise from giving up on different rows."""
    rng = np.random.default_rng(0)
    null = problem.null_start()
    rows = problem.source.thinned(_RESTART_ROWS)
    predictor = problem.likelihood.predictor
    distance = np.abs(rows.x - np.median(rows.x, axis=1, keepdims=True))
    leverage = (distance / np.maximum(distance.mean(axis=1, keepdims=True), 1e-300)).max(axis=0)
    central = np.argsort(leverage)
    base = best if predictor.n_stereotype else null
    yield 3 * best if predictor.linear else (best + null) / 2
    for attempt in range(_RESTARTS_IF_MULTIMODAL):
        if attempt % 3 == 1 and predictor.linear:
            # Working columns have unit size, so these are steep slopes in random directions.
            noise = rng.normal(0, 3, len(null))
            if problem.likelihood.ratio.paired:
                predictor.split(noise).intercepts[:] = predictor.structured(
                    np.full(predictor.n_equations, noise[0])
                )
            yield null + noise
            continue
        if attempt in (0, 2):
            picked = central[: int(len(rows) * (0.7 if attempt else 0.9))]
        else:
            share = rng.choice([0.15, 0.3, 0.5])
            picked = rng.permutation(len(rows))[: max(int(share * len(rows)), predictor.size + 2)]
        # One row from each category keeps the intercepts finite.
        picked = np.union1d(picked, np.unique(rows.y, return_index=True)[1])
        subset = replace(problem, source=rows.take(picked))
        yield subset.climb(base, maxiter=5, tol=0.5).point.params


def _is_spike(problem: Problem, solution: Solution) -> bool:
    """Tell whether the scale has fitted a few rows exactly, by giving up on all the others."""
    likelihood = problem.likelihood
    if not likelihood.predictor.n_scale:
        return False
    design = likelihood.eta(solution.point.params, problem.source.thinned(_RESTART_ROWS))[1]
    return bool(np.ptp(np.log(design.local[0])) > _WIDEST_LOG_SCALE)


def _local_maxima(problem: Problem, first: Solution) -> list[Solution]:
    """Restart a few times, or many once a second maximum turns up. The best comes first."""
    found, tol = [first], max(problem.settings.tol, _ROUGH)
    for count, start in enumerate(_restarts(problem, first.point.params), start=1):
        solution = problem.climb(start, tol=tol, maxiter=40)
        if _is_spike(problem, solution):
            continue
        distinct = (
            min(abs(_value(solution) - _value(other)) for other in found)
            > 10 * tol * problem.settings.unit
        )
        if (distinct and solution.stationary) or _value(solution) > max(
            map(_value, found)
        ) + tol / 10:
            found.append(solution)
        if count >= _RESTARTS and len(found) == 1:
            break
    return sorted(found, key=_value, reverse=True)


def _needs_restarts(problem: Problem, first: Solution, restart: Restart) -> bool:
    likelihood, predictor = problem.likelihood, problem.likelihood.predictor
    if restart == "never" or likelihood.concave or not predictor.columns[-1].stop:
        return False
    risky = not likelihood.cdf.log_concave or predictor.n_stereotype > 0
    if not risky and first.stationary and not first.met_curvature:
        return False
    if restart == "always" or problem.penalty or not predictor.linear:
        return True
    return separating_directions(likelihood, problem.source, first.point.params) is None


def _with_fixed_cdf(problem: Problem, restart: Restart) -> Solution:
    likelihood = problem.likelihood

    pilot = problem.pilot(len(problem.source) // 16) if problem.large else None
    best = None
    # The pilot's own sampling error is worth 16 k in decrement, so more precision is wasted.
    if (
        pilot is not None
        and (rough := _first_climb(pilot, tol=likelihood.predictor.size)).stationary
    ):
        best = problem.climb(rough.point.params, rough.point.information)
    if best is None or not best.stationary:
        best = max(filter(None, [best, _first_climb(problem)]), key=_value)
    if not _needs_restarts(problem, best, restart):
        return best
    small = problem.pilot(_RESTART_ROWS)
    if small is None:
        rivals = _local_maxima(problem, best)[:1]
        rivals = [] if rivals[0] is best else rivals
    else:
        own = small.climb(best.point.params)
        rivals = [rival for rival in _local_maxima(small, own)[:3] if rival is not own]
    refined = (problem.climb(rival.point.params) for rival in rivals)
    return max([best, *(rival for rival in refined if not _is_spike(problem, rival))], key=_value)


def _at_normal_limit(normal: Solution) -> Solution:
    return normal._replace(
        point=normal.point._replace(params=np.append(normal.point.params, NORMAL_LIMIT))
    )


def _with_student_tails(problem: Problem, restart: Restart) -> Solution:
    """Walk from the normal limit to heavier tails, then estimate everything from the best stop."""
    normal = _with_fixed_cdf(problem.with_shape_fixed(Normal()), restart)
    start, df = normal.point.params, 1000.0
    value = problem.with_shape_fixed(Student(df)).evaluate(start).value
    latest = start
    for heavier in _STUDENT_GRID:
        fixed = problem.with_shape_fixed(Student(heavier))
        if heavier == 1 and not problem.large:
            point = _with_fixed_cdf(fixed, restart).point
        else:
            point = fixed.climb(latest, tol=0.1, maxiter=1 if problem.large else 10).point
        latest = point.params
        if point.value > value:
            start, df, value = latest, heavier, point.value
        elif problem.large:
            break
    if value <= _value(normal) + 1e-8:
        return _at_normal_limit(normal)
    return problem.climb(np.append(start, math.log(df)))


def global_maximum(problem: Problem, restart: Restart) -> Solution:
    """Return the best solution found. At the normal limit, its derivatives omit the shape."""
    search = _with_student_tails if problem.likelihood.predictor.n_shape else _with_fixed_cdf
    return search(problem, restart)


def nearest_maximum(problem: Problem, start: Array) -> Solution:
    """Climb once from working parameters."""
    if problem.likelihood.predictor.n_shape and start[-1] >= NORMAL_LIMIT:
        return _at_normal_limit(problem.with_shape_fixed(Normal()).climb(start[:-1]))
    return problem.climb(start)
