"""Probabilities on a block of rows, with their derivatives in the parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.likelihood import Likelihood
from catglm.core.predictor.design import Design
from catglm.core.predictor.eta import Predictor
from catglm.core.rows import Rows


class Link(NamedTuple):
    """The chain rule through one predictor: the derivative in its eta, (J, q, n), then its Z."""

    by_eta: Array
    design: Design
    predictor: Predictor


class Expansion(NamedTuple):
    """Values (J, n), and a link for each predictor that they depend on, in parameter order."""

    values: Array
    links: list[Link]

    @classmethod
    def of(cls, likelihood: Likelihood, params: Array, rows: Rows) -> Expansion:
        """Expand one model's probabilities."""
        cdf, eta, design, _ = likelihood.linearize(params, rows)
        values, by_eta = likelihood.ratio.jacobian(cdf, eta, rows)
        return cls(values, [Link(by_eta, design, likelihood.predictor)])

    def combined(self, combine: Callable[[Array], Array]) -> Expansion:
        """Apply a linear function along the categories."""
        links = [link._replace(by_eta=combine(link.by_eta)) for link in self.links]
        return Expansion(combine(self.values), links)

    def jacobian(self) -> Array:
        """Return the derivative of each value, (J, k, n)."""
        parts = [p.collect(design.pull_rows(by_eta), axis=1) for by_eta, design, p in self.links]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def total(self, weights: Array) -> Array:
        """Return the weighted sum over rows beside its gradient, (J, 1 + k)."""
        parts = [p.collect(design.pull(by_eta * weights)) for by_eta, design, p in self.links]
        return np.column_stack([self.values @ weights, *parts])
