"""The same cases before and after a change: their market shares, and their consumer surplus."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.core import Array
from catglm.core.expansion import Expansion
from catglm.data.columns import Table, match_labels
from catglm.inference.effects.averages import Averager, Averages
from catglm.inference.effects.contrasts import warn_of_averages
from catglm.inference.effects.outcomes import category_index, outcome_of
from catglm.inference.effects.population import Population
from catglm.inference.effects.scenarios import fitted_population, weights_for
from catglm.inference.effects.table import Effects
from catglm.inference.protocol import Fit
from catglm.messages import listing
from catglm.models.choice.analysis.elasticities import averager_of
from catglm.models.choice.analysis.nudging import Attribute
from catglm.models.choice.layout import Menu
from catglm.models.choice.specification import ChoiceSpecification

# Slopes that differ by this share of the largest differ by more than their rounding.
_SAME_SLOPE = 1e-6


class _Market(NamedTuple):
    """Weighted cases, their labels, the labels of those left out too, and what can read them."""

    specification: ChoiceSpecification
    population: Population
    index: pd.Index
    labels: pd.Index


def _market(fit: Fit, data: Any, purpose: str) -> _Market:
    specification = fit.specification
    assert isinstance(specification, ChoiceSpecification)
    if data is None:
        rows = fit.sample.in_memory(f"{purpose} without base=").by_row()
        return _Market(specification, fitted_population(fit, purpose), rows.index, rows.labels)
    scope = specification.open(data)
    scope.require_memory(purpose)
    specification = specification.for_data(scope)
    new = specification.read(scope)
    weights = weights_for(fit, specification, scope, new)
    if not weights.any():
        raise ValueError(f"{purpose} found no complete cases in the data.")
    index = new.index if new.complete is None else new.index[new.complete]
    return _Market(specification, Population(new.table, weights / weights.sum()), index, new.index)


def _paired(fit: Fit, scenario: Any, base: Any, purpose: str) -> tuple[_Market, _Market]:
    """Read the scenario's cases and the same ones in the base, both with the base's weights."""
    before, after = _market(fit, base, purpose), _market(fit, scenario, purpose)
    if len(strangers := after.labels[~after.labels.isin(before.labels)]):
        raise ValueError(
            f"The scenario has cases that the {'fit' if base is None else 'base'} lacks:"
            f" {listing(strangers, 5)}. Pass base=, with the same cases before the change."
        )
    places = after.index.get_indexer(before.index)
    if not (kept := np.flatnonzero(places >= 0)).size:
        raise ValueError("No case is complete in both the base and the scenario.")
    population = before.population.subgroup(kept)
    changed = replace(population, table=after.population.table.take(places[kept]))
    return before._replace(population=population), after._replace(population=changed)


def _table(
    fit: Fit, parts: list[Averages], rows: list[str], columns: pd.Index, title: str, note: str
) -> Effects:
    averages = Averages.concatenate(parts)
    warn_of_averages([averages.gaps], len(columns))
    estimates = averages.estimates(fit).reshaped(len(rows), len(columns))
    return Effects(estimates, pd.Index(rows), columns, title, note)


def shares(fit: Fit, scenario: Any = None, *, base: Any = None) -> Effects:
    """Estimate the market shares, and how a scenario changes them.

    Parameters
    ----------
    scenario : DataFrame, optional
        Long data for some or all of the base's cases, with other values or other alternatives.
    base : DataFrame, optional
        The cases before the change, whose weights count for both; by default those fitted.

    Returns
    -------
    Effects
        `estimate` and `se` have the rows "base", "scenario" and "change", and a column for each
        alternative.
    """
    markets = (
        [_market(fit, base, "shares")]
        if scenario is None
        else _paired(fit, scenario, base, "shares")
    )
    if any(market.specification.layout.by_place for market in markets):
        raise ValueError("The alternatives are too many to tabulate. Sum predict(long=True).")
    categories = [market.specification.response.categories for market in markets]
    labels = list(dict.fromkeys(label for own in categories for label in own))
    parts = []
    for (specification, population, *_), own in zip(markets, categories):
        found = Averager(fit, specification, outcome_of(specification, "prob", {})).of(population)
        places = sparse.eye_array(len(labels), format="csc")[:, match_labels(own, labels)]
        parts.append(found.combined(places))
    parts += [parts[1] - parts[0] for _ in parts[1:]]
    columns = category_index(replace(fit.specification.response, categories=tuple(labels)))
    note = f"Mean probabilities over {len(markets[0].population.table):,} cases."
    rows = ["base", "scenario", "change"][: len(parts)]
    return _table(fit, parts, rows, columns, "Market shares", note)


def _money_slopes(cost: Attribute, menu: Menu) -> Array:
    """Return what a unit of cost adds to each listed column and to the offset, (a + 1, n)."""
    specification, (below, above) = cost.specification, cost.steps(menu)
    low, high = (
        np.concatenate([specification.listed_values(moved), specification.offsets(moved)[None]])
        for moved in (cost.at(menu, below), cost.at(menu, above))
    )
    slopes = (high - low) / (above - below)
    first = slopes[:, menu.available.argmax(axis=0), np.arange(slopes.shape[2])]
    if not _alike(np.where(menu.available, slopes, first[:, None]), first[:, None]):
        raise ValueError(
            f"A unit of {cost.name} must be worth the same in every alternative of a case, or no"
            " one rate turns utility into money. Enter it in a linear term, with no interaction by"
            " alternative."
        )
    return first


def _alike(first: Array, second: Array) -> bool:
    sizes = np.abs(first).reshape(len(first), -1).max(axis=1)
    return bool((_SAME_SLOPE * sizes >= np.abs(first - second).T).all())


def _surplus(cost: Attribute, params: Array, table: Table) -> Expansion:
    menu = cost.specification.menu(table)
    slopes = _money_slopes(cost, menu)
    return cost.specification.expand_surplus(params, menu, slopes[:-1], slopes[-1])


def _all_slopes(cost: Attribute, table: Table) -> Array:
    specification = cost.specification

    def on_batch(batch: slice | Array) -> Array:
        return _money_slopes(cost, specification.menu(table.take(batch)))

    return specification.by_batch(on_batch, table)


def consumer_surplus(fit: Fit, scenario: Any, cost: str, *, base: Any = None) -> Effects:
    """Estimate what a scenario is worth to the average case: its change in logsum, in money.

    Parameters
    ----------
    scenario, base : DataFrame
        As for `shares`.
    cost : str
        The attribute that is money, in a linear term. It may be a negated price, and may interact
        with the case's own variables. In a mixed logit its coefficient is fixed or lognormal.

    Returns
    -------
    Effects
        The mean change, in units of `cost`. A positive one is a gain.
    """
    markets = _paired(fit, scenario, base, "consumer_surplus")
    markets[0].specification.require_utilities("Consumer surplus")
    costs = [
        Attribute.of(market.specification, cost, market.population.table) for market in markets
    ]
    if not _alike(*(_all_slopes(c, market.population.table) for c, market in zip(costs, markets))):
        raise ValueError(
            f"The scenario changes what a unit of {cost} is worth, so no one rate turns utility"
            " into money. Keep the variables that it interacts with as they are."
        )
    labels = pd.Index(["consumer surplus"])
    before, after = (
        averager_of(fit, market.specification, labels, partial(_surplus, own)).of(market.population)
        for own, market in zip(costs, markets)
    )
    note = (
        f"The mean over {len(markets[0].population.table):,} cases of the change in the logsum,"
        f" divided by the size of the effect of {cost} on utility. A positive change is a gain."
    )
    return _table(fit, [after - before], ["change"], labels, "Consumer surplus", note)
