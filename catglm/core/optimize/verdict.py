"""Fit a problem, then judge what the solver found."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.distributions.cdfs import NORMAL_LIMIT, Normal
from catglm.core.information import Covariance, DenseInformation, Information
from catglm.core.optimize.problem import Problem, marginal_loglike
from catglm.core.optimize.separation import separating_directions
from catglm.core.optimize.solver import Solution
from catglm.core.optimize.starts import Restart, global_maximum, nearest_maximum
from catglm.core.threads import thread_pool

# Working columns have unit size, so only a nearly flat direction has a variance this large.
_SUSPECT_VARIANCE = 1e3
# A standard error this many times its estimate, or its natural unit, marks a flat ridge.
_FLAT = 100.0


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

    @property
    def converged(self) -> bool:
        """Whether this is a maximum."""
        return self.stationary and not self.diverging.any()


def _restricted(
    information: Information, directions: Array | None
) -> tuple[Information, Array | None]:
    """Return the information about the complement of `directions`, and a basis of it."""
    if directions is None or not directions.size:
        return information, None
    kept = linalg.null_space(directions.T, rcond=1e-10)
    return DenseInformation(kept.T @ information.dense() @ kept), kept


def _inverse(information: Information, lost: Array | None) -> tuple[Covariance, bool]:
    """Invert what separation leaves of the information, and tell whether it was definite."""
    information, kept = _restricted(information, lost)
    exact = information.inverse()
    inverse = exact or information.forced_inverse()
    return inverse if kept is None else Covariance(kept @ inverse.root), exact is not None


def _is_saddle(information: Information, binding: Array) -> bool:
    free, _ = _restricted(information, binding.T)
    if free.inverse() is not None:
        return False
    values = np.linalg.eigvalsh(free.dense())
    return bool(values[0] < -1e-6 * max(values[-1], 1.0))


def _judge(problem: Problem, solution: Solution, wanted: str) -> Estimate:
    likelihood = problem.likelihood
    point = solution.point
    unit = problem.settings.unit
    # A penalized objective carries the information that suits its steps, whatever was asked for.
    known = {} if problem.penalty else {solution.information: point}

    def information(kind: str) -> Information:
        if kind not in known:
            known[kind] = likelihood.evaluate(problem.source, point.params, kind)
        matrix = known[kind].information
        assert matrix is not None
        return matrix if matrix.finite() else DenseInformation(np.zeros((len(point.params),) * 2))

    # So far into a tail that rounding swamps the score, a short step proves nothing.
    lost = None
    stationary = solution.stationary and point.value > -1e10 * problem.counts.sum()
    # Nor does a tolerance so loose that a visible gain remains.
    stationary &= solution.decrement < 1e-3
    if solution.inverse is not None and wanted in known:
        covariance, definite = solution.inverse, True
    else:
        covariance, definite = _inverse(information(wanted), None)
    suspect = not (
        stationary and definite and covariance.variances().max() * unit < _SUSPECT_VARIANCE
    )
    if suspect and likelihood.predictor.linear and not problem.penalty:
        lost = separating_directions(likelihood, problem.source, point.params)
        if lost is not None:
            covariance, definite = _inverse(information(wanted), lost)
    if wanted == "observed" and (not definite or covariance.variances().max() * unit > 1e6):
        # Laplace tails and binding constraints can leave no curvature at a proper maximum.
        other, other_definite = _inverse(information("expected"), lost)
        if other_definite and other.variances().max() < min(
            1e-3 * covariance.variances().max(), 1e5 / unit
        ):
            covariance, wanted = other, "expected"
    if suspect and wanted == "observed" and likelihood.predictor.n_scale:
        # A scale's ridge is curved, so just beside it the observed information is far from flat.
        other, _ = _inverse(information("expected"), None)
        if other.variances().max() > _FLAT * covariance.variances().max():
            covariance, wanted = other, "expected"
    if stationary and lost is None and not (likelihood.concave or problem.penalty):
        stationary = not _is_saddle(information("observed"), solution.binding)

    basis, params = likelihood.basis, point.params
    if basis is not None:
        basis.check_representable(params)
        params, covariance = basis.to_public(params), basis.public_covariance(params, covariance)
    diverging = np.zeros(len(params), bool)
    ridge = np.zeros((len(params), 0))
    # Far out on a ridge the decrement is noise, but the climb still ends for want of any gain.
    spent = solution.decrement < 1e-4 * unit or solution.iterations < problem.settings.maxiter
    if suspect and not problem.penalty:
        units = likelihood.units(point.params)
        if lost is not None:
            ridge = lost if basis is None else basis.push(point.params, lost)
            diverging |= np.linalg.norm(ridge, axis=1) > 1e-8 * units
        # No linear programme covers these models' ridges, so flatness is the evidence.
        if not likelihood.concave and spent:
            errors = np.sqrt(covariance.variances() * unit)
            diverging |= errors > _FLAT * np.maximum(np.abs(params), units)
            diverging |= diverging.any() & (errors > _FLAT**2 * units)
    loglike = (
        likelihood.evaluate(problem.source, point.params).value if problem.penalty else point.value
    )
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


def _judge_at_normal_limit(problem: Problem, solution: Solution, wanted: str) -> Estimate:
    point = solution.point._replace(params=solution.point.params[:-1])
    fit = _judge(problem.with_shape_fixed(Normal()), solution._replace(point=point), wanted)
    return replace(
        fit,
        params=np.append(fit.params, NORMAL_LIMIT),
        covariance=replace(fit.covariance, factor=np.pad(fit.covariance.factor, ((0, 1), (0, 0)))),
        diverging=np.append(fit.diverging, False),
        ridge=np.pad(fit.ridge, ((0, 1), (0, 0))),
        at_limit=np.append(fit.at_limit, True),
    )


def _settles_it(problem: Problem, solution: Solution, restart: Restart) -> bool:
    """Tell whether the climb from the caller's start leaves no reason to try our own."""
    if not problem.settings.maxiter:
        return True
    if not solution.point.value >= (1 + 1e-9) * marginal_loglike(problem.counts):
        return False
    trusted = solution.stationary and (problem.likelihood.concave or restart == "never")
    return trusted or solution.iterations >= problem.settings.maxiter


def estimate(
    problem: Problem,
    start: Array | None = None,
    information: str = "observed",
    restart: Restart = "always",
) -> Estimate:
    """Maximize and judge. `start` is in public parameters."""
    likelihood = problem.likelihood
    with np.errstate(all="ignore"), thread_pool(problem.large):
        found = [] if start is None else [nearest_maximum(problem, likelihood.to_working(start))]
        if not found or not _settles_it(problem, found[0], restart):
            found.append(global_maximum(problem, restart))
        best = max(found, key=lambda solution: solution.point.value)
        if best.point.value == -np.inf:
            raise ValueError(
                "The log-likelihood is not finite at any starting value. Check for an offset or "
                "weights of extreme size, or pass start_params."
            )
        at_limit = len(best.point.score) < len(best.point.params)
        return (_judge_at_normal_limit if at_limit else _judge)(problem, best, information)
