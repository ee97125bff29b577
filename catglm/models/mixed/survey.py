"""What the rows show of their groups, and whether that can identify the random terms."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.integration.grouped import is_nested, unit_numbers
from catglm.core.predictor.geometry import independent_columns, merge_triangles, triangle_of
from catglm.data.sample import Observations, Sample
from catglm.formula.encoder import Encoder
from catglm.messages import FitError, listing
from catglm.models.mixed.terms import RandomPart

# Crossed effects outside the largest factor share one dense matrix.
MOST_CROSSED_EFFECTS = 8_000
_ALIASED, _UNIDENTIFIED = 1e-9, 1e-10
# Columns nearer to collinear than this leave too few digits in their effects' correlation.
_NEARLY_ALIASED = 3e-5


class GroupCounts(NamedTuple):
    """A factor's groups: how many, their least and greatest size, and which factors hold them."""

    n_groups: int
    smallest: float
    largest: float
    within: tuple[int, ...]


class _Seen(NamedTuple):
    """One factor in one part of the rows."""

    labels: pd.Index
    sizes: Array
    varies: bool
    within: tuple[int, ...]


class _Part(NamedTuple):
    """One part of the rows. `pairs`, `own` and `sums` are as in `_covariance_moments`."""

    factors: list[_Seen]
    nested: bool
    crossed_effects: int
    pairs: Array
    own: Array
    sums: Array


def _triangle(random: RandomPart, encoder: Encoder, rows: Observations) -> Array:
    return triangle_of(random.columns(encoder, rows.table).T)


def conditioned(random: RandomPart, encoder: Encoder, sample: Sample) -> RandomPart:
    """Find working columns for the random terms, refusing any column that is aliased."""
    if not random.regressors:
        return random
    whole = reduce(merge_triangles, sample.map(partial(_triangle, random, encoder)))
    triangle = np.zeros_like(whole)
    for term, span in zip(random.terms, random.spans):
        lengths = np.linalg.norm(whole[:, span], axis=0)
        kept = independent_columns(whole[:, span], _ALIASED * lengths)
        if aliased := [name for i, name in enumerate(term.columns) if i not in kept]:
            raise FitError(
                f"In the random term {term.spelling}, {listing(aliased)} is aliased: on these rows"
                " it is 0, or adds nothing to the columns before it. Remove it from the term."
            )
        own = triangle_of(whole[:, span]) if term.correlated else np.diag(lengths)
        if (lost := np.abs(own.diagonal()) < _NEARLY_ALIASED * lengths).any():
            raise FitError(
                f"In the random term {term.spelling}, {term.columns[lost.argmax()]!r} varies so"
                " little beside its size that its correlations could not be told from 1 or -1."
                " Center it, as in center(x)."
            )
        triangle[np.ix_(span, span)] = own * np.sign(own.diagonal())[:, None]
    return replace(random, triangle=triangle / np.sqrt(sample.totals.n_observations))


def _entries(random: RandomPart) -> list[tuple[int, int, int]]:
    """List the term and the two columns of each variance and covariance."""
    return [
        (number, a, b)
        for number, (term, span) in enumerate(zip(random.terms, random.spans))
        for a, b in combinations_with_replacement(span, 2)
        if term.correlated or a == b
    ]


def _covariance_moments(
    random: RandomPart, z: Array, weights: Array, cells: dict[tuple[int, int], Array]
) -> tuple[Array, Array, Array]:
    """Return moments of how each variance and covariance adds to those of the predictors.

    They are its Gram matrix over pairs of observations, the same over single ones, and its sums.
    """
    entries = _entries(random)
    products = np.array([z[a] * z[b] for _, a, b in entries])
    pairs = -2 * (products * np.minimum(weights, weights**2)) @ products.T
    sums: dict[tuple[int, int], Array] = {}
    factor_of = [term.factor for term in random.terms for _ in term.columns]
    for a, b in combinations_with_replacement(range(len(z)), 2):
        shared = cells[min(factor_of[a], factor_of[b]), max(factor_of[a], factor_of[b])]
        sums[a, b] = sums[b, a] = np.bincount(shared, weights * z[a] * z[b])
    pairs += [
        [sums[a, c] @ sums[b, d] + sums[a, d] @ sums[b, c] for _, c, d in entries]
        for _, a, b in entries
    ]
    return pairs, (products * weights) @ products.T, products @ weights


def _crossed_effects(random: RandomPart, codes: list[Array]) -> int:
    """Count the effects outside the largest factor, in the unit that has most."""
    units = unit_numbers(codes)
    total = np.zeros(units.max() + 1, np.intp)
    for factor in sorted(range(len(codes)), key=lambda f: -codes[f].max())[1:]:
        unit_of_group = np.zeros(codes[factor].max() + 1, np.intp)
        unit_of_group[codes[factor]] = units
        total += np.bincount(unit_of_group) * len(random.by_factor[factor])
    return int(np.max(total))


def _look(random: RandomPart, encoder: Encoder, rows: Observations) -> _Part | None:
    if not len(rows):
        return None
    codes, labels = zip(*(factor.numbered(rows.table) for factor in random.factors))
    weights, factors = rows.unit_weights(), range(len(codes))
    cells = {
        (f, g): codes[f] if f == g else pd.factorize(codes[f] * len(labels[g][0]) + codes[g])[0]
        for f, g in combinations_with_replacement(factors, 2)
    }
    seen = []
    for f, own in enumerate(codes):
        response = np.zeros(len(labels[f][0]), rows.codes.dtype)
        response[own] = rows.codes
        within = (g for g in factors if g != f and cells[min(f, g), max(f, g)].max() == own.max())
        index = labels[f][0] if len(labels[f]) == 1 else pd.MultiIndex.from_arrays(labels[f])
        varies = bool((response[own] != rows.codes).any())
        seen.append(_Seen(index, np.bincount(own, weights), varies, tuple(within)))
    nested, z = is_nested(codes), random.working_columns(encoder, rows.table)
    crossed = 0 if nested else _crossed_effects(random, list(codes))
    return _Part(seen, nested, crossed, *_covariance_moments(random, z, weights, cells))


def _check_partitions(random: RandomPart, parts: list[_Part]) -> None:
    name = random.factors[0].name
    if len(random.factors) > 1:
        raise ValueError(
            "On a Dask DataFrame, the random terms must share one grouping factor. Keep one, or"
            " fit data.compute()."
        )
    first, *others = (part.factors[0].labels for part in parts)
    labels = first.append(others)
    if len(split := labels[labels.duplicated()].unique()):
        raise ValueError(
            f"Each group of {name} must lie within one partition, but {listing(split, 3)} do not."
            f" Pass data.shuffle(on={random.factors[0].variables!r})."
        )


def _counted(random: RandomPart, factor: int, seen: list[_Seen]) -> GroupCounts:
    """Count a factor's groups, refusing those that cannot show a variance."""
    name, sizes = random.factors[factor].name, np.concatenate([part.sizes for part in seen])
    if len(sizes) < 2:
        raise FitError(
            f"{name} has only one group, so the variance between groups is not identified. Remove"
            " its random term."
        )
    varies = any(part.varies for part in seen)
    if sizes.max() <= 1 and not varies:
        raise FitError(
            f"Each group of {name} has only one observation, so its variance is not identified: it"
            " cannot be told from the spread of the cdf. Remove its random term, or group by"
            " something that rows share."
        )
    intercept = any(term.intercept for term in random.terms if term.factor == factor)
    if intercept and not varies:
        raise FitError(
            f"Separation by {name}: the response never varies within a group, so the likelihood"
            " rises for ever with the standard deviation. Keep one row for each group, and remove"
            " the random term."
        )
    return GroupCounts(len(sizes), float(sizes.min()), float(sizes.max()), seen[0].within)


def _check_identified(random: RandomPart, parts: list[_Part], weight: float) -> None:
    """Refuse variances that could trade off without changing the predictors' covariance.

    A variance that all rows share cannot be told from the scale of the cdf, so is left out.
    """
    pairs, own, sums = (sum(getattr(part, n) for part in parts) for n in ("pairs", "own", "sums"))
    gram = pairs + own - np.outer(sums, sums) / weight
    size = np.sqrt(np.abs(np.diagonal(pairs + own))) + np.finfo(float).tiny ** 0.25
    values, vectors = np.linalg.eigh(gram / size / size[:, None])
    involved = np.abs(vectors[:, np.abs(values) < _UNIDENTIFIED]).sum(axis=1) > 1e-4
    terms = [random.terms[n].spelling for (n, _, _), on in zip(_entries(random), involved) if on]
    if terms:
        raise FitError(
            f"The variances of {' + '.join(dict.fromkeys(terms))} are not identified: other values"
            " would give these rows the same covariances. Is a term repeated, do two factors make"
            " the same groups, or has a slope too few values within a group? Remove an effect, or"
            " write || for uncorrelated ones."
        )


def survey(
    random: RandomPart, encoder: Encoder, sample: Sample
) -> tuple[tuple[GroupCounts, ...], bool]:
    """Count each factor's groups and tell whether they are nested, or refuse the random terms."""
    found = sample.map(partial(_look, random, encoder))
    parts = [part for part in found if part is not None]
    if len(found) > 1:
        _check_partitions(random, parts)
    counts = tuple(
        _counted(random, factor, [part.factors[factor] for part in parts])
        for factor in range(len(random.factors))
    )
    _check_identified(random, parts, sample.totals.counts.sum())
    if (crossed := parts[0].crossed_effects) > MOST_CROSSED_EFFECTS:
        raise FitError(
            f"Beyond the factor with most groups, the crossed factors have {crossed:,} effects, and"
            f" the limit is {MOST_CROSSED_EFFECTS:,}. Merge or leave out the smallest groups."
        )
    return counts, parts[0].nested
