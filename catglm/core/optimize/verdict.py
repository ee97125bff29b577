"""Maximize an objective, then judge what the solver found."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.information import Covariance, DenseInformation, Information, held_fixed
from catglm.core.optimize.objective import Objective
from catglm.core.optimize.search import Restart, height, nearest_maximum
from catglm.core.optimize.solver import Settings, Solution
from catglm.core.optimize.stopping import VISIBLE
from catglm.core.threads import thread_pool
from catglm.messages import FitError

# Working parameters have unit size, so only a nearly flat direction has a variance this large.
SUSPECT_VARIANCE = 1e3
# From this variance the observed information is all but singular. The expected one replaces it if
# it does this much better, and stays below the cap.
SINGULAR_VARIANCE, FAR_BETTER, USABLE_VARIANCE = 1e6, 1e-3, 1e5
# A standard error this many times its estimate, or its natural unit, marks a flat ridge.
FLAT = 100.0
# A parameter moves along a ridge if its share of the direction exceeds rounding.
ALONG_RIDGE = 1e-8
# An eigenvalue this negative, beside the largest, is more than rounding.
DOWNWARD = 1e-6
# With a mean log-likelihood below this, rounding swamps the score, so a short step proves nothing.
DEEP_TAIL = -1e10
SPENT_DECREMENT = 1e-4


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fit and its verdict, in the public parameters.

    Attributes
    ----------
    diverging : ndarray of bool
        Parameters that have no finite estimate.
    ridge : ndarray (k, r)
        Directions that separation leaves undetermined, and that `covariance` omits.
    at_limit : ndarray of bool
        Parameters that lie at a limit where the model is still proper: Student's df at infinity.
    stationary : bool
        Whether nothing was left to gain, at a maximum or towards a supremum.
    n_binding : int
        Ordering constraints that hold with equality.
    information : str
        Which information the covariance inverts.
    penalty : float
        What the penalty adds to `loglike`.
    effective_df : float, optional
        The df that a shrinkage penalty leaves.
    """

    params: Array
    covariance: Covariance
    loglike: float
    diverging: Array
    ridge: Array
    at_limit: Array
    stationary: bool
    iterations: int
    decrement: float
    n_binding: int
    information: str
    penalty: float = 0.0
    effective_df: float | None = None

    @property
    def converged(self) -> bool:
        """Whether this is a maximum."""
        return self.stationary and not self.diverging.any()


def partial_inverse(information: Information, lost: Array | None) -> tuple[Covariance, bool]:
    """Invert what separation leaves of the information, and tell whether it was definite."""
    if lost is not None:
        information = held_fixed(information, lost)
    exact = information.inverse()
    return exact or information.forced_inverse(), exact is not None


def is_saddle(information: Information, binding: Array) -> bool:
    """Tell whether the objective curves upward in some direction that constraints allow."""
    free = information
    if binding.size:
        allowed = linalg.null_space(binding, rcond=1e-10)
        free = DenseInformation(allowed.T @ information.dense() @ allowed)
    if free.inverse() is not None:
        return False
    values = np.linalg.eigvalsh(free.dense())
    return bool(values[0] < -DOWNWARD * max(values[-1], 1.0))


def on_flat_ridge(params: Array, errors: Array, units: Array, known: Array) -> Array:
    """Add to the `known` diverging parameters those whose errors dwarf their size."""
    diverging = known | (errors > FLAT * np.maximum(np.abs(params), units))
    return diverging | (diverging.any() & (errors > FLAT**2 * units))


class _Judge:
    """The questions to ask of one solution, in working parameters."""

    def __init__(self, objective: Objective, solution: Solution) -> None:
        self.objective, self.solution, self.params = objective, solution, solution.point.params
        self._known: dict[str, Information] = {}
        if objective.exact_curvature and solution.point.information is not None:
            self._known[solution.information] = solution.point.information

    def information(self, kind: str) -> Information:
        if kind not in self._known:
            self._known[kind] = self.objective.curvature(self.params, kind)
        matrix = self._known[kind]
        return matrix if matrix.finite() else DenseInformation(np.zeros((len(self.params),) * 2))

    def inverse(self, kind: str, lost: Array | None = None) -> tuple[Covariance, bool]:
        solution = self.solution
        own = self.objective.exact_curvature and kind == solution.information
        if own and lost is None and solution.inverse is not None:
            return solution.inverse, True
        return partial_inverse(self.information(kind), lost)

    def largest(self, covariance: Covariance) -> float:
        """Return the largest variance, for rows of unit weight."""
        return float(covariance.variances().max()) * self.objective.unit

    @property
    def at_rest(self) -> bool:
        """Whether the solver's claim to have nothing left to gain can be believed."""
        solution = self.solution
        deep = solution.point.value <= DEEP_TAIL * self.objective.n_rows
        return solution.stationary and solution.decrement < VISIBLE and not deep

    def replacement(
        self, observed: Covariance, definite: bool, suspect: bool, lost: Array | None
    ) -> Covariance | None:
        """Return the expected information's inverse, where the observed one misleads."""
        largest = self.largest(observed)
        if not definite or largest > SINGULAR_VARIANCE:
            # Laplace tails and binding constraints can leave no curvature at a proper maximum.
            other, usable = self.inverse("expected", lost)
            if usable and self.largest(other) < min(FAR_BETTER * largest, USABLE_VARIANCE):
                return other
        if suspect and self.objective.curved_ridges:
            other, _ = self.inverse("expected")
            if self.largest(other) > FLAT * largest:
                return other
        return None


def judge(objective: Objective, solution: Solution, wanted: str, maxiter: int) -> Estimate:
    """Decide whether a solution is a maximum, what diverges, and what its covariance is."""
    evidence, point = _Judge(objective, solution), solution.point
    stationary = evidence.at_rest
    covariance, definite = evidence.inverse(wanted)
    suspect = not (stationary and definite and evidence.largest(covariance) < SUSPECT_VARIANCE)

    lost = objective.separation(point.params) if suspect else None
    if lost is not None:
        covariance, definite = evidence.inverse(wanted, lost)
    if wanted == "observed" and (
        other := evidence.replacement(covariance, definite, suspect, lost)
    ):
        covariance, wanted = other, "expected"
    # No linear programme covers every ridge of such an objective, and it can have saddles.
    irregular = objective.can_diverge and not objective.concave
    if stationary and irregular and lost is None:
        stationary = not is_saddle(evidence.information("observed"), solution.binding)

    coordinates = objective.coordinates
    coordinates.check_representable(point.params)
    params = coordinates.to_public(point.params)
    covariance = coordinates.public_covariance(point.params, covariance)
    diverging, ridge = np.zeros(len(params), bool), np.zeros((len(params), 0))
    if lost is not None:
        ridge = coordinates.push(point.params, lost)
        diverging = np.linalg.norm(ridge, axis=1) > ALONG_RIDGE * coordinates.units(point.params)
    # Far out on a ridge the decrement is noise, but the climb still ends for want of any gain.
    spent = solution.decrement < SPENT_DECREMENT * objective.unit or solution.iterations < maxiter
    if suspect and irregular and spent:
        errors = np.sqrt(covariance.variances() * objective.unit)
        diverging = on_flat_ridge(params, errors, coordinates.units(point.params), diverging)

    loglike = objective.loglike(point)
    return Estimate(
        params=params,
        covariance=covariance,
        loglike=loglike,
        diverging=diverging,
        ridge=ridge,
        at_limit=np.zeros(len(params), bool),
        stationary=stationary or bool(diverging.any() and spent),
        iterations=solution.iterations,
        decrement=solution.decrement,
        n_binding=int(np.linalg.matrix_rank(solution.binding)) if len(solution.binding) else 0,
        information=wanted,
        penalty=point.value - loglike,
    )


def _judge_at_limit(limit: Objective, solution: Solution, wanted: str, maxiter: int) -> Estimate:
    """Judge the leading parameters, and append those that are at a limit."""
    free, fixed = np.split(solution.point.params, [len(solution.point.score)])
    fit = judge(
        limit, solution._replace(point=solution.point._replace(params=free)), wanted, maxiter
    )
    rows = ((0, len(fixed)), (0, 0))
    return replace(
        fit,
        params=np.append(fit.params, fixed),
        covariance=replace(fit.covariance, factor=np.pad(fit.covariance.factor, rows)),
        diverging=np.pad(fit.diverging, rows[0]),
        ridge=np.pad(fit.ridge, rows),
        at_limit=np.pad(fit.at_limit, rows[0], constant_values=True),
    )


def _settles_it(
    objective: Objective, solution: Solution, settings: Settings, restart: Restart
) -> bool:
    """Tell whether the climb from the caller's start leaves no reason to try our own."""
    if not settings.maxiter:
        return True
    if not height(solution) > (1 + 1e-9) * objective.floor:
        return False
    trusted = solution.stationary and (objective.concave or restart == "never")
    return trusted or solution.iterations >= settings.maxiter


def estimate(
    objective: Objective,
    settings: Settings,
    start: Array | None = None,
    information: str = "observed",
    restart: Restart = "always",
) -> Estimate:
    """Maximize and judge. `start` is in public parameters."""
    with np.errstate(all="ignore"), thread_pool(objective.large):
        found = []
        if start is not None:
            working = objective.coordinates.to_working(start)
            found.append(nearest_maximum(objective, working, settings))
        if not found or not _settles_it(objective, found[0], settings, restart):
            found.append(objective.search(settings, restart))
        best = max(found, key=height)
        if height(best) == -np.inf:
            raise FitError(
                "The log-likelihood is not finite at any starting value. Check for an offset or "
                "weights of extreme size, or pass start_params."
            )
        limit = objective.limit(best.point.params)
        if limit is not None and len(best.point.score) < len(best.point.params):
            return _judge_at_limit(limit, best, information, settings.maxiter)
        return judge(objective, best, information, settings.maxiter)
