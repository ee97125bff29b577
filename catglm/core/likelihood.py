"""The one log-likelihood: a ratio, a cdf and a predictor, summed over blocks of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import AnyCdf, Cdf, Logistic, ShapeEffect, StudentFamily
from catglm.core.distributions.ratios import Ratio
from catglm.core.information import Information
from catglm.core.predictor.basis import Basis
from catglm.core.predictor.columns import Columns
from catglm.core.predictor.design import Design, InformationParts, Shared
from catglm.core.predictor.eta import Predictor
from catglm.core.rows import Rows, RowSource


class Evaluation(NamedTuple):
    """A point, with the objective there (-inf if infeasible) and its derivatives."""

    params: Array
    value: float
    score: Array
    information: Information | None


class Linearized(NamedTuple):
    """The model on one block, at one point."""

    cdf: Cdf
    eta: Array
    design: Design
    shape: ShapeEffect | None


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A model without its data. With a `basis`, parameters refer to that basis's columns."""

    ratio: Ratio
    cdf: AnyCdf
    predictor: Predictor
    basis: Basis | None = None

    @property
    def concave(self) -> bool:
        """Whether every local maximum is known to be the global one."""
        binary = self.predictor.n_equations == 1
        in_eta = self.ratio.concave or binary or isinstance(self.cdf, Logistic)
        return in_eta and self.cdf.log_concave and self.predictor.linear

    @property
    def can_cross(self) -> bool:
        """Whether the order of eta must be enforced row by row."""
        return self.ratio.paired and not self.predictor.parallel and self.predictor.n_equations > 1

    def width(self, curvature: bool = True) -> int:
        """Estimate the numbers held for each row, which sets the size of a block."""
        predictor = self.predictor
        equations = 2 if self.ratio.paired and predictor.parallel else predictor.n_equations
        stored = predictor.n_stored or predictor.n_columns
        attributes = predictor.positions["attribute"]
        copies = 1 + attributes.stop - attributes.start
        copies += 2 * curvature * min(predictor.counts["local"], stored)
        # With many parameters, a block must be long enough to repay adding up its information.
        cap = 2**19 // 512
        return min(cap, equations * copies + stored)

    def cdf_at(self, params: Array) -> Cdf:
        """Return the cdf, with its shape if that is a parameter."""
        return self.cdf.at(params[-1]) if isinstance(self.cdf, StudentFamily) else self.cdf

    def with_cdf(self, cdf: Cdf) -> Likelihood:
        """Return the likelihood with this cdf, and without any parameter for its shape."""
        predictor = self.predictor.without_shape()
        basis = self.basis and replace(self.basis, predictor=predictor)
        return Likelihood(self.ratio, cdf, predictor, basis)

    def eta(self, params: Array, rows: Rows, paired: bool = False) -> tuple[Array, Design]:
        """Return eta and its derivative in everything but the cdf's shape."""
        if self.basis is not None:
            rows = self.basis.apply(rows)
        return self.predictor.evaluate(params, rows, paired)

    def linearize(self, params: Array, rows: Rows, paired: bool = False) -> Linearized:
        """Return eta and its derivative in every parameter."""
        eta, design = self.eta(params, rows, paired)
        shape = None
        if isinstance(self.cdf, StudentFamily):
            shape = self.cdf.shape_effect(params[-1], eta)
            design.shared.append(Shared(np.ones((1, len(rows))), shape.shift, shape.shift_by_eta))
        return Linearized(self.cdf_at(params), eta, design, shape)

    def _block(
        self, params: Array, information: str | None, rows: Rows
    ) -> tuple[float, Array, InformationParts | None]:
        cdf, eta, design, shape = self.linearize(params, rows, self.ratio.paired)
        terms = self.ratio.row_terms(cdf, eta, rows, information == "observed")
        score = rows.weighted(terms.score)
        gradient, parts = design.pull(score), None
        if terms.information is not None:
            parts = design.information(terms.information, rows.weights, score)
            if shape is not None:
                own_bend = shape.shift_by_shape - shape.shift * shape.shift_by_eta
                parts = parts.plus_last(-(score * own_bend).sum())
        elif information == "expected":
            if self.ratio.paired:
                cdf, eta, design, _ = self.linearize(params, rows)
            expected = self.ratio.expected_information(cdf, eta, rows)
            parts = design.information(expected, rows.weights, None)
        return rows.weighted(terms.loglike).sum(), gradient, parts

    def evaluate(
        self, source: RowSource, params: Array, information: str | None = None
    ) -> Evaluation:
        """Return the log-likelihood, its score and its "observed" or "expected" information."""
        width = self.width(information is not None)
        if information == "expected":
            width = max(width, self.predictor.n_equations)
        value, gradient, parts = source.total(partial(self._block, params, information), width)
        with np.errstate(all="ignore"):
            matrix = None if parts is None else self.predictor.assemble(InformationParts(*parts))
            feasible = np.isfinite(value + gradient.sum()) and (matrix is None or matrix.finite())
            gradient = self.predictor.collect(gradient)
        return Evaluation(params, float(value) if feasible else -np.inf, gradient, matrix)

    def row_loglikes(self, params: Array, rows: Rows) -> Array:
        """Return each row's unweighted log-likelihood, (n,)."""
        eta, _ = self.eta(params, rows, self.ratio.paired)
        return self.ratio.row_terms(self.cdf_at(params), eta, rows, False).loglike

    def score_columns(self, params: Array, rows: Rows) -> Columns:
        """Return each row's unweighted score, (k, n), as sparse as X is."""
        cdf, eta, design, _ = self.linearize(params, rows, self.ratio.paired)
        score = self.ratio.row_terms(cdf, eta, rows, False).score
        return self.predictor.collect_columns(design.pull_columns(score))

    def row_scores(self, params: Array, rows: Rows) -> Array:
        """Return each row's unweighted score, (k, n)."""
        return np.asarray(self.score_columns(params, rows))

    def probabilities(self, params: Array, rows: Rows) -> Array:
        """Return pi, (J, n). It is NaN where cumulative curves cross."""
        eta, _ = self.eta(params, rows)
        return np.exp(self.ratio.log_probabilities(self.cdf_at(params), eta, rows))
