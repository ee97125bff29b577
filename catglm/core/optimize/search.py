"""Find the highest maximum: a cheap first climb, and restarts where one cannot be trusted."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from catglm.core import Array
from catglm.core.optimize.solver import Settings, Solution, maximize

if TYPE_CHECKING:
    from catglm.core.optimize.objective import Objective

# A large fit starts from a fit to one row in this many.
PILOT_STRIDE = 16
PILOT_STEPS = 25
# Restarts end after this many, unless a second maximum has turned up.
FEWEST_RESTARTS = 10
RESTART_STEPS = 40
# Enough precision to tell maxima apart; only the leaders are refined.
ROUGH = 1e-3
SKETCH_TOLERANCE = 1e-2
RIVALS_REFINED = 3
MOST_ROUNDS = 4

# When to restart an objective that may have several maxima. A search has no use for the best
# point of a separated candidate, which cannot win.
Restart = Literal["always", "unless separated", "never"]


def height(solution: Solution) -> float:
    """Return the objective's value where a climb ended."""
    return solution.point.value


def first_climb(objective: Objective, settings: Settings) -> Solution:
    """Return the best climb from the objective's own starts."""
    climbs = (maximize(objective, start, settings) for start in objective.starts(settings))
    return max(climbs, key=height)


def nearest_maximum(objective: Objective, start: Array, settings: Settings) -> Solution:
    """Climb once. Parameters that start at a limit stay there, and have no derivatives."""
    if (limit := objective.limit(start)) is None:
        return maximize(objective, start, settings)
    size = len(limit.starts(settings)[0])
    return with_limits(maximize(limit, start[:size], settings), start[size:])


def with_limits(solution: Solution, limits: Array) -> Solution:
    """Append the parameters that are at a limit."""
    params = np.append(solution.point.params, limits)
    return solution._replace(point=solution.point._replace(params=params))


def _from_pilot(objective: Objective, settings: Settings) -> Solution | None:
    pilot = objective.pilot(objective.n_rows // PILOT_STRIDE) if objective.large else None
    if pilot is None:
        return None
    starts = pilot.starts(settings)
    # The pilot's own sampling error is worth 16 k in decrement, so more precision is wasted.
    loose = replace(settings, tol=len(starts[0]), maxiter=PILOT_STEPS)
    rough = max((maximize(pilot, start, loose) for start in starts), key=height)
    if not rough.stationary:
        return None
    return maximize(objective, rough.point.params, settings, rough.point.information)


def local_maxima(objective: Objective, first: Solution, settings: Settings) -> list[Solution]:
    """Restart a few times, or many once a second maximum turns up. The best comes first."""
    found, tol = [first], max(settings.tolerance(objective), ROUGH)
    rough = replace(settings, tol=tol, maxiter=RESTART_STEPS)
    leads = list(objective.leads(first.point.params))
    starts = itertools.chain(leads, objective.restarts(first.point.params))
    for count, start in enumerate(starts, start=1 - len(leads)):
        solution = maximize(objective, start, rough)
        if objective.is_spurious(solution.point.params):
            continue
        gap = min(abs(height(solution) - height(other)) for other in found)
        distinct = solution.stationary and gap > 10 * tol * objective.unit
        if distinct or height(solution) > max(map(height, found)) + tol:
            found.append(solution)
        if count >= FEWEST_RESTARTS and len(found) == 1:
            break
    return sorted(found, key=height, reverse=True)


def needs_restarts(objective: Objective, first: Solution, restart: Restart) -> bool:
    """Tell whether a higher maximum than `first` may exist, and would be of use."""
    if restart == "never" or objective.concave:
        return False
    if not objective.multimodal and first.stationary and not first.met_curvature:
        return False
    return restart == "always" or objective.separation(first.point.params) is None


def _rivals(objective: Objective, best: Solution, settings: Settings) -> list[Solution]:
    """Return the other maxima that are worth refining."""
    if (sketch := objective.sketch()) is None:
        leader = local_maxima(objective, best, settings)[0]
        return [] if leader is best else [leader]
    loose = replace(settings, tol=SKETCH_TOLERANCE, maxiter=PILOT_STEPS)
    own = maximize(sketch, best.point.params, loose)
    rivals = [rival for rival in local_maxima(sketch, own, loose) if rival is not own]
    # A sample finds the maxima, but its sampling error can put them in the wrong order.
    rivals.sort(key=lambda rival: objective.evaluate(rival.point.params).value, reverse=True)
    return rivals[:RIVALS_REFINED]


def global_maximum(objective: Objective, settings: Settings, restart: Restart) -> Solution:
    """Return the best solution found."""
    best = _from_pilot(objective, settings)
    if best is None or not best.stationary:
        best = max(filter(None, [best, first_climb(objective, settings)]), key=height)
    if not needs_restarts(objective, best, restart):
        return best
    return improved(objective, best, settings)


def improved(objective: Objective, best: Solution, settings: Settings) -> Solution:
    """Return the highest maximum that restarts find, which may be `best` itself."""
    # Columns can each have two maxima, so a better point is a new place to look from.
    for _ in range(MOST_ROUNDS):
        rivals = _rivals(objective, best, settings)
        refined = (maximize(objective, rival.point.params, settings) for rival in rivals)
        proper = (rival for rival in refined if not objective.is_spurious(rival.point.params))
        previous, best = best, max([best, *proper], key=height)
        if height(best) < height(previous) + ROUGH or not best.stationary:
            break
    return best
