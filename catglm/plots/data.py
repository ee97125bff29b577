"""The frame behind each plot. None of these needs matplotlib."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.columns import Table, as_series
from catglm.inference.diagnostics.cells import Evidence, band_sums, category_bands, quantile_groups
from catglm.inference.diagnostics.residuals import surrogate_quantile, surrogate_residuals
from catglm.inference.effects.outcomes import written
from catglm.inference.effects.prediction import (
    by_blocks,
    row_width,
    rows_to_predict,
    warn_of_crossing,
)
from catglm.inference.effects.scenarios import fitted_population
from catglm.inference.effects.table import heading
from catglm.inference.effects.variables import describe_variable
from catglm.inference.hypotheses.wald import critical_value
from catglm.inference.protocol import Fit, fit_of
from catglm.messages import check_count
from catglm.models.single.description import triplet
from catglm.models.tree.partition import Tree
from catglm.plots.style import MOST_NAMED
from catglm.results.pooled import structure_of
from catglm.results.publication_rows import OTHER, Fits, effect_rows, named_fits
from catglm.results.summary import HEADINGS

_BESIDE = "(beside)"
_GRID = 50
_BANDS = 8
_MOST_DENSITIES, _POINTS_IN_A_BAND = 12, 60


def _bands(fit: Fit, most: int) -> tuple[Array, list[Any]]:
    """Number and name each category's band, which is itself unless there are more than `most`.

    Ordered categories are merged with their neighbors. Of others, the rare ones are merged.
    """
    response, counts = fit.specification.response, fit.sample.totals.counts
    categories = response.categories
    if len(categories) <= most:
        return np.arange(len(categories)), list(categories)
    if not response.has_order:
        common = np.sort(np.argsort(-counts, kind="stable")[: _BANDS - 1])
        bands = np.full(len(categories), len(common))
        bands[common] = np.arange(len(common))
        return bands, [*(categories[j] for j in common), f"{len(counts) - len(common):,} others"]
    bands = category_bands(counts, _BANDS)
    runs = (np.flatnonzero(bands == band)[[0, -1]] for band in range(bands[-1] + 1))
    ends = ([categories[j] for j in dict.fromkeys(run)] for run in runs)
    return bands, [" to ".join(map(written, pair)) for pair in ends]


def is_continuous(fit: Any, variable: str) -> bool:
    """Tell whether a variable is drawn along a scale, and not level by level."""
    inner = structure_of(fit)
    population = fitted_population(inner, "This plot")
    return describe_variable(inner.specification, population, variable).continuous


def _means(fit: Any, variable: str, values: Any, alpha: float, **options: Any) -> pd.DataFrame:
    means = fit.standardized(variable, values, **options).means
    table, rows = means.summary_frame(alpha), means.se.index
    labels = table.index.droplevel(list(range(rows.nlevels)))
    size, subgroups = len(table) // len(rows), rows.droplevel(-1) if rows.nlevels > 1 else None
    groups = [""] * len(rows) if subgroups is None else [heading(subgroups, g) for g in subgroups]
    columns = {
        "value": rows.get_level_values(-1).repeat(size),
        "category": labels
        if labels.nlevels == 1
        else labels.map(lambda pair: ": ".join(map(str, pair))),
        **{name: table[name].to_numpy() for name in ("estimate", "se", "lower", "upper")},
    }
    return pd.DataFrame({**columns, "group": np.repeat(groups, size)})


def probabilities(
    fit: Any,
    variable: str,
    *,
    values: Any = None,
    at: Any = "mean",
    which: str = "prob",
    alpha: float = 0.05,
    merged: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Return `estimate`, `lower` and `upper` by a variable's `value`, `category` and any `group`.

    With `merged`, more than 15 categories become a few bands, whose probabilities have no limits.
    """
    inner = structure_of(fit)
    if values is None and is_continuous(fit, variable):
        lowest, highest = fitted_population(inner, "This plot").quantiles(variable, [0.0, 1.0])
        values = np.linspace(lowest, highest, _GRID)
    response, (bands, names) = inner.specification.response, _bands(inner, MOST_NAMED)
    means = partial(_means, fit, variable, values, alpha, at=at, **options)
    own = which in ("prob", "cumulative", "exceedance") and options.get("threshold") is None
    if not (merged and own and len(names) < len(bands)):
        return means(which=which)
    if response.has_order:
        # The bands' edges are all that is needed, however many categories lie between.
        edges = [response.categories[j] for j in np.flatnonzero(np.diff(bands))]
        table = means(which="exceedance", threshold=edges)
        if which == "cumulative":
            flipped = 1 - table[["estimate", "upper", "lower"]].to_numpy()
            table[["estimate", "lower", "upper"]] = flipped
            table["category"] = table["category"].str.replace(">", "<=", n=1)
        if which != "prob":
            return table
        above = table["estimate"].to_numpy().reshape(-1, len(edges))
        shares = -np.diff(above, prepend=1.0, append=0.0)
    else:
        table = means(which=which)
        shares = band_sums(table["estimate"].to_numpy().reshape(-1, len(bands)).T, bands).T
    rows = table.iloc[np.arange(0, len(table), len(table) // len(shares)).repeat(len(names))]
    lacking = dict.fromkeys(["se", "lower", "upper"], np.nan)
    return rows.assign(
        category=names * len(shares), estimate=shares.ravel(), **lacking
    ).reset_index(drop=True)


def forest(
    fits: Fits,
    variable: Any = None,
    *,
    labels: Mapping[Any, str] | None = None,
    alpha: float = 0.05,
    exponentiate: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Return `estimate`, `lower` and `upper` by `model`, `variable`, `level` and `comparison`."""
    parts = (
        effect_rows(fit, exponentiate, labels, alpha, variable=variable, **options).assign(
            model=name
        )
        for name, fit in named_fits(fits).items()
    )
    table = pd.concat(parts, ignore_index=True)
    return table[(table["kind"] != OTHER) | (table["variable"] == HEADINGS["scale"])]


def coefficients(fit: Any, *, alpha: float = 0.05) -> pd.DataFrame:
    """Return each slope's row of the parameter table, with its `estimate`, `lower` and `upper`."""
    table = fit.model.parameter_table.join(fit.summary_frame(alpha)[["estimate", "lower", "upper"]])
    return table[table["term"].notna()]


def _row_label(table: Table, names: list[str], row: int) -> str:
    values = (as_series(table.columns[name])[row] for name in names)
    shown = (f"{value:.4g}" if isinstance(value, float) else value for value in values)
    return ", ".join(f"{name} = {value}" for name, value in zip(names, shown))


def latent(fit: Any, new: Any = None) -> pd.DataFrame:
    """Return the latent `density` at each `value`, by `row` and by the `category` that it gives.

    More than 15 categories are merged into bands.
    """
    inner = fit_of(fit)
    if None not in inner.components or not inner.likelihood.ratio.paired:
        raise ValueError(
            "Only the cumulative ratio has one latent variable. For a tree, pass a cumulative node,"
            " fit.nodes[name]."
        )
    specification, params, likelihood = inner.specification, inner.estimate.params, inner.likelihood
    table = rows_to_predict(inner, new).table
    if new is None:
        mean_eta = by_blocks(
            lambda block: specification.eta(params, block).mean(axis=0),
            table,
            row_width(specification),
        )
        places = np.unique((np.array([0.1, 0.5, 0.9]) * len(table)).astype(int))
        table = table.take(np.argsort(-mean_eta)[places])
    if not 0 < len(table) <= _MOST_DENSITIES:
        raise ValueError(
            f"Give between 1 and {_MOST_DENSITIES} complete rows to draw, not {len(table):,}."
        )
    crossed = np.isnan(warn_of_crossing(specification.probabilities(params, table))[0])
    eta, design = likelihood.eta(params, specification.rows(table))
    predictor, cdf = likelihood.predictor, likelihood.cdf_at(params)
    spreads = np.broadcast_to(1 / design.shrink, len(table))
    centers = predictor.intercepts(predictor.split(params)).mean() - spreads * eta.mean(axis=0)
    low, high = cdf.quantile(np.array([0.002, 0.998] if cdf.log_concave else [0.03, 0.97]))
    bands, names = _bands(inner, MOST_NAMED)
    parts = []
    for row in np.flatnonzero(~crossed).tolist():
        cuts = eta[np.flatnonzero(np.diff(bands)), row]
        edges = [min(low, cuts[0] - 0.5), *cuts, max(high, cuts[-1] + 0.5)]
        errors = np.linspace(edges[:-1], edges[1:], _POINTS_IN_A_BAND).T.ravel()
        columns = {
            "row": row,
            "label": _row_label(table, list(specification.variables)[:4], row),
            "category": pd.Index(names, tupleize_cols=False).repeat(_POINTS_IN_A_BAND),
            "value": centers[row] + spreads[row] * errors,
            "density": np.exp(cdf.terms(errors).log_pdf) / spreads[row],
        }
        parts.append(pd.DataFrame(columns))
    if not parts:
        return pd.DataFrame(columns=["row", "label", "category", "value", "density"])
    return pd.concat(parts, ignore_index=True)


def profile(fit: Any, name: str) -> pd.DataFrame:
    """Return `fit.profile_likelihood(name)`, with the Wald approximation as `wald`."""
    table = fit.profile_likelihood(name)
    return table.assign(wald=((table["value"] - fit.params[name]) / fit.bse[name]) ** 2)


def calibration(fit: Any, new: Any = None, *, bins: int | None = None) -> pd.DataFrame:
    """Return the mean `predicted` and the `observed` share of each `category`, in bins.

    More than 8 categories are merged into bands.
    """
    evidence, _ = Evidence.read(fit_of(fit), new)
    bands, names = _bands(fit_of(fit), _BANDS)
    counts, values = evidence.by_row(
        lambda cells: np.array([band_sums(part, bands) for part in cells[1:]])
    )
    usable = ~np.isnan(values).any(axis=0)
    evidence.warn_of_gaps(~usable)
    parts, weights = [], counts.sum(axis=0)[usable]
    bins = int(np.clip(np.sqrt(weights.sum()) / 3, 3, 10)) if bins is None else bins
    check_count("bins", bins, 1)
    for category, observed, predicted in zip(names, counts[:, usable], values[:, usable]):
        groups = quantile_groups(predicted, weights, bins)
        size = np.bincount(groups, weights)
        shares = {
            "predicted": np.bincount(groups, predicted * weights) / size,
            "observed": np.bincount(groups, observed) / size,
        }
        parts.append(pd.DataFrame({"category": [category] * len(size), **shares, "weight": size}))
    return pd.concat(parts, ignore_index=True)


def residuals(fit: Any, variable: Any = None, *, seed: Any = 0) -> pd.DataFrame:
    """Return each surrogate `residual`, with a variable or its quantile as `value`.

    Weighted rows are resampled by their weights, so that every point counts the same.
    """
    rows = fit_of(fit).sample.in_memory("This plot")
    if variable is not None:
        rows = rows.assign({_BESIDE: rows.column("variable", variable)})
    if rows.weights is not None:
        size = int(np.clip(fit.nobs, len(rows), max(len(rows), 20_000)))
        shares = (np.arange(size) + 0.5) / size
        rows = rows.take(np.searchsorted(np.cumsum(rows.weights), shares * rows.weights.sum()))
    values = surrogate_residuals(fit_of(fit), rows, seed)
    if variable is None:
        beside = surrogate_quantile(fit_of(fit))((values.rank().to_numpy() - 0.5) / len(values))
    else:
        beside = as_series(rows.table.columns[_BESIDE]).array
    table = pd.DataFrame({"value": beside, "residual": values.to_numpy()}, values.index)
    if not isinstance(variable, str):
        return table
    return table.iloc[fit_of(fit).specification.applies(rows.table).get(variable, slice(None))]


def tree(fit: Any) -> pd.DataFrame:
    """Return each vertex's `label`, `size`, `depth`, `position` and the row of its `parent`.

    A node also has its `members`, its `model` and its `terms`.
    """
    if not hasattr(fit, "tree"):
        raise ValueError("This fit has no tree. Pass tree= to catglm().")
    inner, leaves = fit_of(fit), fit.tree.leaves
    counts = inner.sample.totals.counts[[inner.specification.positions[leaf] for leaf in leaves]]
    sizes = dict(zip(leaves, counts))
    rows: list[dict[str, object]] = []

    def place(vertex: Tree | str, depth: int, parent: int) -> float:
        rows.append({"label": vertex, "model": None, "depth": depth, "parent": parent})
        row, own = rows[-1], len(rows) - 1
        if isinstance(vertex, str):
            row |= {"size": sizes[vertex], "position": leaves.index(vertex)}
            return leaves.index(vertex)
        node = inner.components[vertex.name].specification
        spots = [place(child, depth + 1, own) for child in vertex.children]
        row |= {
            "label": vertex.name,
            "model": triplet(node),
            "size": sum(sizes[leaf] for leaf in vertex.leaves),
            "position": (spots[0] + spots[-1]) / 2,
            "members": ", ".join(vertex.leaves),
            "terms": "~ " + node.arguments()["formula"].partition(" ~ ")[2],
        }
        return (spots[0] + spots[-1]) / 2

    place(fit.tree, 0, -1)
    return pd.DataFrame(rows)


def random_effects(fit: Any, *, alpha: float = 0.05) -> pd.DataFrame:
    """Return each `group`'s `estimate`, `lower` and `upper`, sorted by `factor` and `effect`."""
    if not hasattr(fit, "random_effects"):
        raise ValueError("This fit has no random effects. Add a term such as (1 | group).")
    table = fit.random_effects.rename_axis(["factor", "effect", "group"]).reset_index()
    margin = critical_value(alpha) * table["sd"]
    table = table.assign(lower=table["estimate"] - margin, upper=table["estimate"] + margin)
    panel = table.groupby(["factor", "effect"], sort=False).ngroup()
    return table.iloc[np.lexsort((table["estimate"], panel))]


def penalty_path(path: Any) -> pd.DataFrame:
    """Return the standardized slopes that are ever not 0, by alpha, the largest first."""
    slopes = path.standardized_params
    sizes = np.abs(slopes.to_numpy()).max(axis=0)
    return slopes.iloc[:, np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]


def comparison(table: pd.DataFrame, *, top: int = 20) -> pd.DataFrame:
    """Return the leading rows of a table from `compare`, leaving out those that cannot win."""
    return pd.DataFrame(table[table["delta"].notna()].head(top))
