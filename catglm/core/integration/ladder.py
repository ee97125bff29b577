"""Which rules a fit may use, and how to tell that the answer has settled."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import AnyCdf, Cdf
from catglm.core.integration.objective import MixedObjective
from catglm.core.integration.rules import Rule
from catglm.core.likelihood import Evaluation

# An integrand that 21 Gauss-Hermite points miss has a cliff, which the far-reaching rule suits.
_USUAL = [Rule(k, k > 21) for k in (3, 5, 7, 11, 15, 21, 31, 45, 65, 101, 151, 221)]
_AWKWARD = [Rule(rule.points, True) for rule in _USUAL if rule.points >= 15]
LAPLACE = Rule(1)
# The answer has settled once the next rule moves no estimate by this many standard errors, nor the
# log-likelihood by this much plus this share of itself.
_SETTLED_SHIFT, _SETTLED_LOGLIKE, _SETTLED_SHARE = 0.004, 0.002, 2e-7
_POOR_SHIFT = 0.25
# A rule is affordable with this many nodes, or with this many values of eta in a pass.
_FEW_NODES, _MOST_VALUES = 1400, 3e7
# A unit's scores at all the nodes are held at once.
_MOST_HELD, _MOST_NODES, MOST_POINTS = 1.5e8, 100_000, 301
# A check is one pass where a fit is dozens, so it may cost this many times as much.
_CHECK_ALLOWANCE = 7


class Accuracy(NamedTuple):
    """How far a better integral would move llf, and the estimates in standard errors."""

    loglike: float
    shift: float
    settled: bool

    @classmethod
    def at(cls, point: Evaluation, value: float, score: Array) -> Accuracy:
        """Judge a point, given what a better rule would add to its value and score."""
        assert point.information is not None
        inverse = point.information.inverse() or point.information.forced_inverse()
        shift = float(np.abs(inverse.times(score) / np.sqrt(inverse.variances())).max())
        bound = _SETTLED_LOGLIKE + _SETTLED_SHARE * abs(point.value)
        return cls(value, shift, bool(shift < _SETTLED_SHIFT and abs(value) < bound))

    @property
    def poor(self) -> bool:
        """Whether the error matters beside the sampling error."""
        return not self.shift < _POOR_SHIFT


def is_awkward(cdf: AnyCdf) -> bool:
    """Tell whether a cdf can give the integrand corners, heavy tails or several peaks."""
    return not (isinstance(cdf, Cdf) and cdf.smooth and cdf.log_concave)


def _equations(objective: MixedObjective) -> int:
    conditional = objective.plain.likelihood
    return 2 if conditional.ratio.paired else conditional.predictor.n_equations


def most_nodes(objective: MixedObjective, largest_unit: float) -> int:
    """Return the most nodes that a rule can have, given the rows of the largest unit."""
    return max(1, int(min(_MOST_NODES, _MOST_HELD / (largest_unit * _equations(objective)))))


@dataclass(frozen=True)
class Ladder:
    """The rules that a fit may use, from the coarsest, and one to check the last against.

    Without that one, the last is Laplace's method, and is checked one effect at a time.
    """

    rules: tuple[Rule, ...]
    check: Rule | None = None

    @classmethod
    def of(cls, objective: MixedObjective, points: int | None, possible: int) -> Ladder:
        """Return the ladder for the `points` that the user asked for, or for the default.

        No rule that it adds has more than the `possible` nodes.
        """
        awkward = is_awkward(objective.plain.likelihood.cdf)
        dimensions = objective.dispersion.n_effects
        most = max(_FEW_NODES, _MOST_VALUES / (objective.n_rows * _equations(objective)))
        # In one dimension, three points would save next to nothing.
        offered = _AWKWARD if awkward else _USUAL[dimensions == 1 :]

        def above(points: int, nodes: float) -> list[Rule]:
            nodes = min(nodes, possible)
            return [r for r in offered if r.points > points and r.points**dimensions <= nodes]

        if points is None:
            rules = above(1, most) or [LAPLACE]
        elif awkward and points > 1:
            first = max(points, offered[0].points)
            rules = [Rule(first, True), *above(first, most)]
        else:
            rules = [Rule(points)]
        last = rules[-1].points
        finer = above(last + 2 * (last == 1), most * _CHECK_ALLOWANCE)
        coarser = [rule for rule in (LAPLACE, *offered) if rule.points < last]
        return cls(tuple(rules), next(iter(finer + coarser[::-1]), None))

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
                score = np.pad(score, (0, len(point.score) - len(own)))
                return rule, Accuracy.at(point, value, score)
            other = replace(objective, rule=following).evaluate(point.params)
            accuracy = Accuracy.at(point, other.value - point.value, other.score - point.score)
            if accuracy.settled:
                break
            point = other._replace(information=point.information)
        return rule, accuracy
