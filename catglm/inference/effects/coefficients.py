"""Functions of the parameters, with standard errors by the delta method."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special

from catglm.core import Array
from catglm.inference.effects.estimates import Estimates, errors_of
from catglm.inference.hypotheses.wald import estimate_table, without_errors
from catglm.inference.parameters import SLOPES, Parameter, qualified
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import Component, Fit

# In standard errors: short enough to be exact, long enough to beat rounding.
_STEP = 1e-3
# This much of each parameter's own error keeps the steps independent under a singular covariance.
_INDEPENDENT = 1e-8
# The most numbers in the part of the covariance's root that is held at once.
_ROOT_NUMBERS = 2**22


def from_gradient(fit: Fit, values: Array, gradient: sparse.sparray) -> Estimates:
    """Attach errors to functions of the parameters; NaN where one reads a diverging parameter."""
    gradient = sparse.csr_array(gradient)
    errors, df = errors_of(
        fit, sparse.csr_array(gradient @ sparse.diags_array(1.0 * ~fit.estimate.at_limit))
    )
    errors[abs(gradient) @ fit.estimate.diverging > 0] = np.nan
    return Estimates(values, errors, df)


def _read(changes: Callable[[Array], bool], positions: Array) -> list[int]:
    """Find the parameters that a function reads, by moving half of them at a time."""
    if not len(positions) or not changes(positions):
        return []
    if len(positions) == 1:
        return positions.tolist()
    return [found for half in np.array_split(positions, 2) for found in _read(changes, half)]


def _steps(fit: Fit, positions: Array) -> Array:
    """Return a triangle whose rows move some parameters together, as their covariance does.

    One parameter at a time would overshoot wherever they are strongly correlated.
    """
    chosen = np.zeros((len(positions), len(fit.estimate.params)))
    chosen[np.arange(len(positions)), positions] = 1.0
    root = fit.covariance.project(chosen)
    sizes = np.linalg.norm(root, axis=1)
    own = np.diag(np.where(sizes > 0, _INDEPENDENT * sizes, 1.0))
    return _STEP * np.asarray(np.linalg.qr(np.vstack([root.T, own]), mode="r"))


def propagate(fit: Fit, function: Callable[[Array], Array]) -> Estimates:
    """Return a function's values with their errors, differentiating it in what it reads."""
    params, lost = fit.estimate.params, without_errors(fit)
    values, size = function(params), len(params)
    reach = 1 + np.abs(params) if lost.all() else np.sqrt(fit.covariance.variances())
    reach = (
        _STEP
        * np.where(lost, 1 + np.abs(params), reach)
        * np.random.default_rng(0).uniform(1, 2, size)
    )

    def moved(positions: Array, step: Array) -> Array:
        point = params.copy()
        point[positions] += step
        return function(point)

    def changed(positions: Array) -> Array:
        return (moved(positions, reach[positions]) != values) & ~np.isnan(values)

    read = np.array(_read(lambda at: bool(changed(at).any()), np.flatnonzero(~lost)), np.intp)
    parts = [sparse.csr_array((0, len(values)))]
    chunks = np.array_split(read, -(-len(read) * size // _ROOT_NUMBERS)) if len(read) else []
    for positions in progress_bar(chunks, "Differentiating", unit="blocks"):
        steps = _steps(fit, positions)
        changes = np.array([(moved(positions, s) - moved(positions, -s)) / 2 for s in steps])
        parts.append(sparse.csr_array(linalg.solve_triangular(steps, changes, check_finite=False)))
    gradient = sparse.vstack(parts).T @ sparse.eye_array(size, format="csr")[read]
    estimates = from_gradient(fit, values, gradient)
    if len(open_ := np.flatnonzero(lost & ~fit.estimate.at_limit | fit.estimate.diverging)):
        estimates.errors[changed(open_)] = np.nan
    return estimates._replace(errors=estimates.errors + 0 * values)


def _table(estimates: Estimates, index: Any, alpha: float) -> pd.DataFrame:
    return estimate_table(estimates.values, estimates.errors, index, alpha, estimates.df)


def as_values(result: Any) -> pd.Series:
    """Flatten what a user's function returned into labelled numbers."""
    if isinstance(result, pd.DataFrame):
        return pd.Series(
            result.to_numpy(float).ravel(),
            pd.MultiIndex.from_product(
                [result.index.to_flat_index(), result.columns.to_flat_index()]
            ),
        )
    return pd.Series(np.ravel(result) if isinstance(result, np.ndarray) else result, dtype=float)


def delta_method(
    fit: Fit, function: Callable[[pd.Series], Any], alpha: float = 0.05
) -> pd.DataFrame:
    """Estimate any smooth function of the parameters.

    Parameters
    ----------
    function : callable
        Takes the parameters as a Series, and returns a number, a sequence, a dict or a Series.
        For a value of time: ``lambda b: b["time"] / b["cost"]``.
    alpha : float
        One minus the coverage of the intervals.

    Returns
    -------
    DataFrame
        `estimate`, `se`, `z`, `pvalue`, `lower` and `upper` for each value.
    """
    names = pd.Index(fit.specification.names)

    def flat(params: Array) -> Array:
        result = function(pd.Series(params, names))
        return np.array([result]) if isinstance(result, float) else as_values(result).to_numpy()

    labels = as_values(function(pd.Series(fit.estimate.params, names, copy=True))).index
    return _table(propagate(fit, flat), labels, alpha)


def _by_component(fit: Fit, table_of: Callable[[Component], pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(
        [
            table_of(part).rename(lambda name, node=node: qualified(node, name))
            for node, part in fit.components.items()
        ]
    )


def intercepts(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """Return the intercept of each equation, which structured thresholds only imply.

    Parameters
    ----------
    alpha : float
        One minus the coverage of the intervals.

    Returns
    -------
    DataFrame
        `estimate`, `se`, `z`, `pvalue`, `lower` and `upper`.
    """

    def table_of(part: Component) -> pd.DataFrame:
        predictor = part.likelihood.predictor
        own = sparse.eye_array(len(part.estimate.params), format="csr")
        gradient = own[predictor.split(np.arange(predictor.size)).intercepts]
        if predictor.constraint is not None:
            gradient = sparse.csr_array(predictor.constraint) @ gradient
        names = [f"Intercept[{category}]" for category in part.equations[:-1]]
        return _table(from_gradient(part, gradient @ part.estimate.params, gradient), names, alpha)

    return _by_component(fit, table_of)


def equation_slopes(
    part: Component, expand_global: bool
) -> Iterator[tuple[Parameter, int, int | None]]:
    """Yield each slope in each equation, as a parameter times a stereotype score (or None)."""
    parameters = part.specification.parameters
    scores = {p.category: position for position, p in enumerate(parameters) if p.effect == "phi"}
    for position, parameter in enumerate(parameters):
        if parameter.effect == "stereotype" or (parameter.effect == "global" and expand_global):
            for category in part.equations[:-1]:
                score = scores.get(category) if parameter.effect == "stereotype" else None
                yield (
                    parameter._replace(name=f"{parameter.name}[{category}]", category=category),
                    position,
                    score,
                )
        elif parameter.effect in SLOPES:
            yield parameter, position, None


def slope_estimates(part: Component, expand_global: bool) -> tuple[list[Parameter], Estimates]:
    """Estimate `equation_slopes`."""
    slopes = list(equation_slopes(part, expand_global))
    size = len(part.estimate.params)
    first = np.array([slope for _, slope, _ in slopes], np.intp)
    second = np.array([size if score is None else score for *_, score in slopes], np.intp)
    padded = np.append(part.estimate.params, 1.0)
    cells = (np.tile(np.arange(len(slopes)), 2), np.append(first, second))
    gradient = sparse.csr_array((padded[np.append(second, first)], cells), (len(slopes), size + 1))
    estimates = from_gradient(part, padded[first] * padded[second], gradient[:, :size])
    return [parameter for parameter, *_ in slopes], estimates


def slopes_by_cut(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """Return every column's slope in every equation, whether global, local or stereotype.

    Parameters
    ----------
    alpha : float
        One minus the coverage of the intervals.

    Returns
    -------
    DataFrame
        The `column` and `category`, then `estimate`, `se`, `z`, `pvalue`, `lower` and `upper`.
    """

    def table_of(part: Component) -> pd.DataFrame:
        parameters, estimates = slope_estimates(part, True)
        table = _table(estimates, [parameter.name for parameter in parameters], alpha)
        table.insert(0, "category", [parameter.category for parameter in parameters])
        table.insert(0, "column", [parameter.column for parameter in parameters])
        return table

    return _by_component(fit, table_of)


def rescaled(fit: Fit, quantile: float = 0.95, alpha: float = 0.05) -> pd.DataFrame:
    """Put the coefficients on the logistic scale, so that fits with different cdfs can be compared.

    The cdf is shifted and stretched until its median and one other quantile are the logistic's.

    Parameters
    ----------
    quantile : float
        The probability at which the cdfs are matched.
    alpha : float
        One minus the coverage of the intervals.

    Returns
    -------
    DataFrame
        `estimate`, `se`, `z`, `pvalue`, `lower` and `upper` for the intercepts and slopes.
    """
    if not 0 < quantile < 1 or quantile == 0.5:
        raise ValueError(f"quantile must lie between 0 and 1, and not be 0.5; it is {quantile!r}.")

    def table_of(part: Component) -> pd.DataFrame:
        likelihood, parameters = part.likelihood, part.specification.parameters
        predictor = likelihood.predictor
        params = part.estimate.params
        kept = np.flatnonzero([p.effect in ("intercept", *SLOPES) for p in parameters])
        centered = np.zeros(len(params))
        predictor.split(centered[: predictor.size]).intercepts[...] = predictor.structured(
            np.ones(predictor.n_equations)
        )

        def stretched(shaped: Array) -> tuple[Array, float]:
            """Restate the estimates with the cdf that `shaped` gives. Also return the stretch."""
            cdf = likelihood.cdf_at(shaped[: predictor.size])
            median, matched = cdf.quantile(np.array([0.5, quantile]))
            stretch = special.logit(quantile) / (matched - median)
            return (params - median * centered)[kept] * stretch, stretch

        values, stretch = stretched(params)
        own = sparse.eye_array(len(params), format="csr")
        gradient = stretch * own[kept]
        for shape in (own[[i]] for i, p in enumerate(parameters) if p.effect == "shape"):
            high, low = (
                stretched(params + step * shape.toarray()[0])[0] for step in (_STEP, -_STEP)
            )
            gradient += sparse.csr_array((high - low)[:, None] / (2 * _STEP)) @ shape
        return _table(
            from_gradient(part, values, gradient), [parameters[i].name for i in kept], alpha
        )

    return _by_component(fit, table_of)
