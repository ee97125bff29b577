"""Fit with more and more quadrature points, until the answer settles."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import NORMAL_LIMIT, Cdf, Normal
from catglm.core.integration.objective import MixedObjective
from catglm.core.integration.rules import Rule
from catglm.core.likelihood import Evaluation
from catglm.core.optimize.solver import Settings, Solution, maximize
from catglm.core.optimize.verdict import Estimate, estimate
from catglm.messages import FitError

_POINTS = (1, 3, 5, 7, 11, 15, 21, 31, 45, 65, 101, 151, 221)
# The default starts from these points in one dimension, in more, and with a far-reaching rule.
_FIRST_ALONE, _FIRST_TOGETHER, _FIRST_FAR = 5, 3, 15
# The answer has settled once the next rule moves no estimate by this many standard errors, nor the
# log-likelihood by this much plus this share of itself.
_SETTLED_SHIFT, _SETTLED_LOGLIKE, _SETTLED_SHARE = 0.004, 0.002, 2e-7
_POOR_SHIFT = 0.25
# A rule is affordable with this many nodes, or with this many values of eta in a pass.
_FEW_NODES, _MOST_VALUES = 350, 3e7
MOST_NODES, MOST_POINTS = 100_000, 301
# A check is one pass where a fit is dozens, so it may cost this many times as much.
_CHECK_ALLOWANCE = 6
_FIRST_TOLERANCE, _FIRST_STEPS = 0.05, 12
_FINAL_TOLERANCE, _FINAL_STEPS = 1e-5, 25
# An entry of the effects' factor is 0 below this, on the logistic scale.
_NEGLIGIBLE = 1e-3
# The normal limit of Student's cdf wins unless it is lower by this.
_TIE = 1e-4


class Accuracy(NamedTuple):
    """How far a better integral would move llf, and the estimates in standard errors."""

    loglike: float
    shift: float
    settled: bool

    @property
    def poor(self) -> bool:
        """Whether the error matters beside the sampling error."""
        return not self.shift < _POOR_SHIFT


class Settled(NamedTuple):
    """A fit, the rule that gave it, and that rule's accuracy."""

    estimate: Estimate
    rule: Rule
    accuracy: Accuracy


def is_awkward(cdf: object) -> bool:
    """Tell whether a cdf can give the integrand corners, heavy tails or several peaks."""
    return not (isinstance(cdf, Cdf) and cdf.smooth and cdf.log_concave)


def _accuracy(point: Evaluation, value: float, score: Array) -> Accuracy:
    """Judge a point, given what a better rule would add to its value and score."""
    assert point.information is not None
    inverse = point.information.inverse() or point.information.forced_inverse()
    shift = float(np.abs(inverse.times(score) / np.sqrt(inverse.variances())).max())
    bound = _SETTLED_LOGLIKE + _SETTLED_SHARE * abs(point.value)
    return Accuracy(value, shift, bool(shift < _SETTLED_SHIFT and abs(value) < bound))


@dataclass(frozen=True)
class Ladder:
    """The rules that a fit may use, from the coarsest, and one more to check the last against."""

    rules: tuple[Rule, ...]
    check: Rule | None

    @classmethod
    def of(cls, objective: MixedObjective, points: int | None, nested: bool) -> Ladder:
        """Return the ladder for the `points` that the user asked for, or for the default."""
        conditional, dimensions = objective.plain.likelihood, objective.dispersion.n_effects
        far = is_awkward(conditional.cdf)
        equations = 2 if conditional.ratio.paired else conditional.predictor.n_equations
        most = min(MOST_NODES, max(_FEW_NODES, _MOST_VALUES / (objective.n_rows * equations)))

        def within(first: int, nodes: float) -> list[Rule]:
            return [
                Rule(k, far) for k in _POINTS if k >= first and k**dimensions <= nodes and nested
            ]

        if points is None:
            first = _FIRST_FAR if far else _FIRST_ALONE if dimensions == 1 else _FIRST_TOGETHER
            rules = within(first, most * (_CHECK_ALLOWANCE if far else 1)) or [Rule(1)]
        elif far and points > 1:
            rules = [Rule(max(points, _FIRST_FAR), far), *within(max(points, _FIRST_FAR) + 1, most)]
        else:
            rules = [Rule(points)]
        least = max(rules[-1].points + 1, 2 * _FIRST_FAR if far else _FIRST_ALONE)
        checks = within(least, most * _CHECK_ALLOWANCE ** (1 + far))
        if not checks and rules[-1].points > 1:
            checks = within(1, rules[-1].points ** dimensions - 1)[-1:]
        return cls(tuple(rules), checks[0] if checks else None)

    def from_rule(self, rule: Rule | None) -> Ladder:
        """Leave out the rules before this one, if it is among them."""
        if rule is None or rule not in self.rules:
            return self
        return replace(self, rules=self.rules[self.rules.index(rule) :])

    def at(self, objective: MixedObjective, params: Array) -> Rule:
        """Return the rule that settles at some parameters."""
        objective = replace(objective, rule=self.rules[0])
        point = objective.evaluate(params, "expected") if len(self.rules) > 1 else None
        if point is None or point.information is None:
            return self.rules[0]
        return self.settle(objective, point)[0]

    def settle(self, objective: MixedObjective, point: Evaluation) -> tuple[Rule, Accuracy]:
        """Return the first rule, from the objective's own, that the next one agrees with."""
        rules = self.from_rule(objective.rule).rules
        for rule, following in zip(rules, (*rules[1:], self.check)):
            if following is None:
                marginal, own = objective.likelihood.at(point.params)
                value, score = marginal.laplace_error(objective.source, own)
                return rule, _accuracy(
                    point, value, np.pad(score, (0, len(point.score) - len(own)))
                )
            other = replace(objective, rule=following).evaluate(point.params)
            accuracy = _accuracy(point, other.value - point.value, other.score - point.score)
            if accuracy.settled:
                break
            point = other._replace(information=point.information)
        return rule, accuracy


def _snapped(objective: MixedObjective, params: Array) -> Array:
    """Put a variance that is all but 0, or a correlation all but 1, at that limit."""
    params, first = params.copy(), objective.coordinates.n_fixed
    own = params[first : first + objective.dispersion.size]
    small = np.abs(own) * objective.likelihood.at(params)[0].guide.rate < _NEGLIGIBLE
    rows, columns = objective.dispersion.entries
    own[small & np.isin(columns, columns[small & (rows == columns)])] = 0.0
    return params


def off_limits(objective: MixedObjective, params: Array) -> Array:
    """Move a start off any limit of the dispersion, where the score is 0 whatever the data say."""
    params, (rows, columns) = params.copy(), objective.dispersion.entries
    own = params[objective.coordinates.n_fixed :][: len(rows)]
    own[(rows == columns) & (np.abs(own) < 10 * _NEGLIGIBLE)] = 0.2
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


def _search(
    objective: MixedObjective, ladder: Ladder, settings: Settings, start: Array | None
) -> tuple[_Climbed, Array]:
    """Return the climb and its end. Estimated tails are held against their normal limit."""
    if not settings.maxiter and start is not None:
        limit = objective.limit(start)
        return _climb(limit or objective, ladder, settings, start[: -1 if limit else None]), start
    if start is None or objective.limit(start):
        start = objective.starts(settings)[0]
    best = _climb(objective, ladder, settings, off_limits(objective, start))
    params = best.solution.point.params
    if objective.likelihood.has_shape:
        normal = _climb(objective.with_cdf(Normal()), ladder, settings, params[:-1])
        if normal.solution.point.value > best.solution.point.value - _TIE:
            best, params = normal, np.append(normal.solution.point.params, NORMAL_LIMIT)
    return best, _snapped(objective, params)


def fit(
    objective: MixedObjective, ladder: Ladder, settings: Settings, start: Array | None
) -> Settled:
    """Maximize with secants, then judge with the observed information. `start` is public."""
    coordinates = objective.coordinates
    with np.errstate(all="ignore"):
        working = None if start is None else coordinates.to_working(start)
        climbed, params = _search(objective, ladder, settings, working)
    steps = climbed.solution.iterations
    final = replace(objective, rule=climbed.objective.rule, exact=True)
    last = Settings(
        maxiter=min(settings.maxiter - steps, _FINAL_STEPS), tol=settings.tol or _FINAL_TOLERANCE
    )
    found = estimate(final, last, coordinates.to_public(params), restart="never")
    params, at_limit = found.params.copy(), found.at_limit.copy()
    own = slice(coordinates.n_fixed, coordinates.n_fixed + objective.dispersion.size)
    at_limit[own] = objective.dispersion.at_limit(params[own])
    params[own] = np.where(at_limit[own], params[own].round(), params[own])
    found = replace(found, params=params, at_limit=at_limit, iterations=steps + found.iterations)
    return Settled(found, final.rule, climbed.accuracy)
