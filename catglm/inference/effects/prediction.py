"""Predictions for each row, with or without standard errors and intervals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.expansion.variances import Propagation
from catglm.core.rows import block_slices
from catglm.core.threads import map_blocks
from catglm.data.columns import Table
from catglm.data.sample import Observations, Sample
from catglm.formula.new_data import NewRows, with_unseen
from catglm.formula.scope import Scope
from catglm.inference.effects.estimates import (
    ARBITRARY,
    Bounded,
    Estimates,
    Scale,
    critical_values,
)
from catglm.inference.effects.outcomes import (
    Outcome,
    Quantiles,
    category_index,
    model_options,
    outcome_of,
)
from catglm.inference.effects.table import long_index
from catglm.inference.hypotheses.wald import combination_df, withheld
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import Fit
from catglm.inference.specification import Specification
from catglm.inference.variance.leverage import UNSEEN
from catglm.messages import CrossingWarning, EstimabilityWarning, warn

# Why a row or an average is NaN, as bits.
CROSSING, INESTIMABLE = 1, 2
# Under separation, a probability this near 0 or 1 was driven there.
_DRIVEN = 1e-6
# A quantile's standard error is read off the interval of this level.
_QUANTILE_ALPHA = 0.05
# The step, in standard deviations, of a source of error that is not a parameter.
_MIXTURES = 8
_NUDGE = 1e-5
# The most derivatives that are formed to give each value its own df.
_MOST_GRADIENTS = 1_000_000
# With fewer blocks than this, the work is too short to need a progress bar.
_MANY_BLOCKS = 30


def on_blocks(function: Callable[[slice], Any], n_rows: int, width: int) -> Any:
    """Yield each block of rows with the function's value there."""
    slices = block_slices(n_rows, width)
    shown = (
        progress_bar(slices, "Predicting", unit="blocks") if len(slices) > _MANY_BLOCKS else slices
    )
    return zip(shown, map_blocks(function, slices), strict=True)


def by_blocks(function: Callable[[Table], Array], table: Table, width: int) -> Array:
    """Join a function's values (..., n) on blocks of rows, so that its work fits in memory."""
    if len(block_slices(len(table), width)) == 1:
        return next(map_blocks(function, [table]))
    result = None
    for rows, values in on_blocks(lambda rows: function(table.take(rows)), len(table), width):
        if result is None:
            result = np.empty((*values.shape[:-1], len(table)))
        result[..., rows] = values
    assert result is not None
    return result


def row_width(specification: Specification) -> int:
    """Estimate the numbers held for a row while its probabilities are computed."""
    return len(specification.response.categories) + min(len(specification.names), 256)


def probabilities(specification: Specification, params: Array, table: Table) -> Array:
    """Return pi, (J, n), with NaN where cumulative curves cross."""
    return by_blocks(partial(specification.probabilities, params), table, row_width(specification))


def warn_of_gaps(gaps: Array, unit: str = "rows") -> None:
    """Say why some rows or averages are NaN."""
    if count := np.count_nonzero(gaps & INESTIMABLE):
        warn(
            f"The fitted data do not determine {count:,} of these {unit}, which are NaN. They need"
            " a combination of the variables that the data lack, such as an empty cell of an"
            " interaction. Keep to the combinations that occur, or simplify the model.",
            EstimabilityWarning,
        )
    if count := np.count_nonzero(gaps & CROSSING):
        warn(
            f"The cumulative curves cross in {count:,} of these {unit}, where the model gives no "
            "probabilities, so the results there are NaN. Make the local terms global, use "
            "another ratio, or stay within the range of the fitted data.",
            CrossingWarning,
        )


def warn_of_crossing(values: Array, unit: str = "rows") -> Array:
    """Return values (..., n) of complete rows, after warning of any that are NaN."""
    crossed = np.isnan(values).any(axis=tuple(range(values.ndim - 1)))
    warn_of_gaps(np.where(crossed, CROSSING, 0), unit)
    return values


def find_gaps(
    specification: Specification, outcome: Outcome, table: Table, values: Array
) -> tuple[Array, Array]:
    """Return the outcome's values with NaN where the data say nothing, and each row's reason."""
    gaps = CROSSING * (np.isnan(values.sum(axis=0)) & outcome.view.is_probability)
    if (known := specification.estimable(table)) is None or known.all():
        return values, gaps
    whole = np.atleast_2d(known).all(axis=0)
    by_category = outcome.is_distribution and outcome.view.expand == specification.expand
    values = np.where(known if by_category else whole, values, np.nan)
    return values, np.where(whole, gaps, INESTIMABLE)


def outcome_width(specification: Specification, outcome: Outcome) -> int:
    """Estimate the numbers held for a row while an outcome is computed."""
    return row_width(specification) if outcome.curves is None else outcome.curves.width


def _checked_by_blocks(
    function: Callable[[Table], tuple[Array, ...]], table: Table, width: int
) -> Array:
    """Join the values (m, n) that a function gives beside each row's gaps, and warn of those."""
    joined = by_blocks(lambda block: np.vstack(function(block)), table, width)
    warn_of_gaps(joined[-1].astype(int))
    return joined[:-1]


def predicted(specification: Specification, params: Array, table: Table, outcome: Outcome) -> Array:
    """Return the outcome for each row, after warning of those that are NaN."""

    def on_block(block: Table) -> tuple[Array, Array]:
        return find_gaps(specification, outcome, block, outcome.values(params, block))

    return _checked_by_blocks(on_block, table, outcome_width(specification, outcome))


def refuse_lone_offset(offset: Any) -> None:
    """Raise a ValueError if an offset was given without new data."""
    if offset is not None:
        raise ValueError("offset= goes with new data. The fitted rows keep their own offset.")


def _read(specification: Specification, scope: Scope, unseen: str) -> tuple[Specification, NewRows]:
    specification = specification.for_data(scope)
    return specification, with_unseen(specification.read(scope), specification.encoder, unseen)


def _fitted_rows(part: Observations) -> NewRows:
    rows = part.by_row()
    return NewRows(rows.table, rows.index)


def read_rows(
    specification: Specification,
    sample: Sample,
    new: Any,
    offset: Any = None,
    unseen: str = "error",
) -> tuple[Specification, NewRows]:
    """Read new data, or with None take the fitted rows. Also return the specification for them."""
    if new is None:
        refuse_lone_offset(offset)
        return specification, _fitted_rows(sample.in_memory("Predicting the fitted rows"))
    scope = specification.open(new, offset)
    scope.require_memory("Anything but predict()")
    return _read(specification, scope, unseen)


def rows_to_predict(fit: Fit, new: Any, offset: Any = None) -> NewRows:
    """Read new data, or with None return the rows that were fitted."""
    return read_rows(fit.specification, fit.sample, new, offset)[1]


def _predict_rows(
    specification: Specification, params: Array, which: str, options: dict[str, Any], rows: NewRows
) -> pd.DataFrame | pd.Series:
    outcome = outcome_of(specification, which, options, also=("class",))
    if which == "class":
        return _most_probable(specification, params, outcome, rows)
    values = rows.spread(predicted(specification, params, rows.table, outcome))
    several = which == "linear" or np.ndim(options.get("q", options.get("threshold", 0)))
    if len(values) == 1 and not several and outcome.labels.name != "node":
        name = which if isinstance(outcome, Quantiles) else outcome.labels[0]
        return pd.Series(values[0], rows.index, name=name)
    return pd.DataFrame(values.T, rows.index, outcome.labels, copy=False)


def _most_probable(
    specification: Specification, params: Array, outcome: Outcome, rows: NewRows
) -> pd.Series:
    def on_block(block: Table) -> tuple[Array, Array]:
        values, gaps = find_gaps(specification, outcome, block, outcome.view.values(params, block))
        return np.where(gaps, np.nan, values.argmax(axis=0)), gaps

    codes = rows.spread(_checked_by_blocks(on_block, rows.table, row_width(specification)))[0]
    response = specification.response
    classes = pd.Categorical.from_codes(
        np.nan_to_num(codes, nan=-1).astype(np.intp), category_index(response), response.has_order
    )
    return pd.Series(classes, rows.index, name=response.name)


def predict_at(
    specification: Specification,
    sample: Sample,
    params: Array,
    new: Any,
    which: str,
    offset: Any = None,
    unseen: str = "error",
    **options: Any,
) -> Any:
    """Return what `which` names, for each row of new data or of the sample."""
    specification = specification.under(**model_options(options))

    def on_new(scope: Scope) -> pd.DataFrame | pd.Series:
        own, rows = _read(specification, scope, unseen)
        return _predict_rows(own, params, which, options, rows)

    if new is not None:
        return specification.open(new, offset).apply(on_new)
    refuse_lone_offset(offset)
    on_rows = partial(_predict_rows, specification, params, which, options)
    return sample.apply(lambda part: on_rows(_fitted_rows(part)))


@dataclass(frozen=True, repr=False)
class Prediction:
    """Predictions and their standard errors.

    Attributes
    ----------
    predicted, se : DataFrame
        A row for each input row, and the columns that `predict` gives.
    """

    _estimates: Estimates
    _index: pd.Index
    _columns: pd.Index
    _words: pd.Index
    _scale: Scale

    def _frame(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, self._index, self._columns, copy=True)

    @property
    def predicted(self) -> pd.DataFrame:
        """The predictions."""
        return self._frame(self._estimates.values)

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors."""
        return self._frame(self._estimates.errors)

    def _limits(self, alpha: float) -> tuple[Array, Array]:
        return self._scale.limits(self._estimates, critical_values(alpha, self._estimates.df))

    def conf_int(self, alpha: float = 0.05) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return lower and upper limits. They are symmetric in the logit, so stay in range."""
        lower, upper = map(self._frame, self._limits(alpha))
        return lower, upper

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `predicted`, `se`, `lower` and `upper`, indexed by row and category."""
        index = self._index
        if len(self._columns) > 1:
            index = long_index(index.to_flat_index(), self._words)
        parts = (*self._estimates[:2], *self._limits(alpha))
        columns = (part[:, : len(self._words)].ravel() for part in parts)
        return pd.DataFrame(dict(zip(("predicted", "se", "lower", "upper"), columns)), index)

    def __repr__(self) -> str:
        return repr(self.summary_frame())

    def _repr_html_(self) -> str:
        return self.summary_frame()._repr_html_()


class _RowErrors:
    """An outcome on blocks of rows, with its standard errors."""

    def __init__(
        self, fit: Fit, specification: Specification, which: str, options: dict[str, Any]
    ) -> None:
        self.specification, self.estimate = specification, fit.estimate
        self.outcome, *self.nudged = (
            outcome_of(own, which, options)
            for own in (specification, *specification.nudged(_NUDGE))
        )
        lacking = withheld(fit)
        self.propagation = None if lacking.all() else Propagation(fit.covariance.matrix)
        self.unseen: list[Array] = []
        if (root := fit.covariance.unseen_root()) is None:
            lacking = lacking | np.isnan(fit.covariance.parameter_df)
        elif root.size:
            # A few random mixtures have about the same squares as all the directions.
            mixtures = np.random.default_rng(0).normal(size=(_MIXTURES, root.shape[1]))
            self.unseen = list(mixtures @ root.T / np.sqrt(_MIXTURES))
        # A value has no error if it moves along one of these directions.
        self.unknown = list(fit.estimate.ridge.T)
        if lacking.any() and self.propagation is not None:
            self.unknown.append(lacking * np.random.default_rng(0).uniform(1, 2, len(lacking)))

    def __call__(self, table: Table) -> tuple[Array, Array, Array]:
        """Return the values, their errors and each row's gaps."""
        outcome = self.outcome
        expansion = outcome.expand(self.estimate.params, table)
        values, gaps = find_gaps(self.specification, outcome, table, expansion.values)
        if self.propagation is None:
            return values, np.nan * values, gaps
        variances = self.propagation.variances(expansion)
        for other in self.nudged:
            moved = Outcome.values(other, self.estimate.params, table)
            variances += ((moved - expansion.values) / _NUDGE) ** 2
        errors = np.sqrt(variances) + 0 * values
        if self.unseen:
            unseen = sum(expansion.along(direction) ** 2 for direction in self.unseen)
            errors[unseen > UNSEEN * variances] = np.nan
        for direction in self.unknown:
            errors[np.abs(expansion.along(direction)) > ARBITRARY] = np.nan
        return values, errors, gaps

    def df(self, fit: Fit, table: Table) -> Array | float:
        """Return each value's df, (m, n), or the least of any parameter if they are too many."""
        covariance, size = fit.covariance, len(self.estimate.params)
        count = len(table) * len(self.outcome.labels)
        if covariance.least_df == covariance.df or not 0 < count * size <= _MOST_GRADIENTS:
            return covariance.least_df
        with np.errstate(all="ignore"):
            expansion = self.outcome.expand(self.estimate.params, table)
            moves = (np.eye(1, size, position)[0] for position in range(size))
            gradients = np.stack([expansion.along(move).ravel() for move in moves], axis=1)
        df = combination_df(fit, np.nan_to_num(gradients)).reshape(expansion.values.shape)
        return np.nan_to_num(df, nan=covariance.least_df)


@dataclass(frozen=True, eq=False)
class _Inverted:
    """Limits of quantiles: where the band of the cumulative probabilities reaches each share."""

    errors: _RowErrors
    quantiles: Quantiles
    rows: NewRows

    def on_block(self, critical: float, table: Table) -> tuple[Array, Array]:
        """Return the quantiles, their lower limits and their upper ones; and the gaps."""
        values, errors, gaps = self.errors(table)
        lower, upper = Bounded().limits(Estimates(values, errors), np.array(critical))
        lacking = 0 * errors.sum(axis=0)
        limits = [self.quantiles.invert(band, values) + lacking for band in (upper, lower)]
        return np.concatenate([self.quantiles.invert(values), *limits]), gaps

    def natural(self, estimates: Estimates) -> tuple[Array, Array]:
        return estimates.values, estimates.errors

    def limits(self, estimates: Estimates, critical: Array) -> tuple[Array, Array]:
        if critical.size > 1:  # Pooled estimates have a df each, and no one band.
            return Bounded(self.quantiles.lowest, self.quantiles.highest).limits(
                estimates, critical
            )
        width = row_width(self.errors.specification)
        found = by_blocks(lambda b: self.on_block(critical.item(), b)[0], self.rows.table, width)
        _, lower, upper = np.split(self.rows.spread(found).T, 3, axis=1)
        return lower, upper


def get_prediction(
    fit: Fit,
    new: Any = None,
    which: str = "prob",
    *,
    offset: Any = None,
    unseen: str = "error",
    **options: Any,
) -> Prediction:
    """Predict with standard errors and intervals, by the delta method.

    Parameters
    ----------
    new : DataFrame, optional
        By default, the rows that were fitted.
    which : str
        As for `predict`, except "class". A quantile's interval inverts the band of the cumulative
        probabilities, and its standard error is read off the 95% interval.
    offset, unseen, **options
        As for `predict`: `scores`, `threshold`, `q`, `interpolate` and the model's own.

    Returns
    -------
    Prediction
        A probability that separation drives to 0 or 1, or leaves open, has a NaN standard error.
    """
    if isinstance(which, str) and which == "class":
        raise ValueError("A class has no standard error. Use predict(), or which='prob' here.")
    specification = fit.specification.under(**model_options(options))
    specification, rows = read_rows(specification, fit.sample, new, offset, unseen)
    with_errors = _RowErrors(fit, specification, which, options)
    outcome = with_errors.outcome
    df: Any = fit.covariance.least_df
    scale: Scale = Bounded(outcome.lowest, outcome.highest)
    if isinstance(outcome, Quantiles):
        scale = _Inverted(with_errors, outcome, rows)
        critical = critical_values(_QUANTILE_ALPHA, df).item()
        found = _checked_by_blocks(
            partial(scale.on_block, critical), rows.table, row_width(specification)
        )
        values, lower, upper = np.split(found, 3)
        errors = (upper - lower) / (2 * critical)
    else:
        width = outcome_width(specification, outcome)
        values, errors = np.split(_checked_by_blocks(with_errors, rows.table, width), 2)
        values = values.clip(outcome.lowest, outcome.highest, out=values)
        own = with_errors.df(fit, rows.table)
        df = own if isinstance(own, float) else np.nan_to_num(rows.spread(own).T, nan=df)
        if fit.estimate.diverging.any():
            driven = np.minimum(values - outcome.lowest, outcome.highest - values) < _DRIVEN
            errors[: len(outcome.words)][driven[: len(outcome.words)]] = np.nan
    estimates = Estimates(rows.spread(values).T, rows.spread(errors).T, df)
    return Prediction(estimates, rows.index, outcome.labels, outcome.words, scale)
