"""One (ratio, cdf, design) model, without its rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.distributions.cdfs import AnyCdf, StudentFamily
from catglm.core.distributions.ratios import Ratio
from catglm.core.expansion.arithmetic import Expansion
from catglm.core.expansion.probabilities import expand_likelihood
from catglm.core.likelihood import Likelihood
from catglm.core.predictor.columns import squared
from catglm.core.predictor.eta import Predictor
from catglm.core.predictor.parts import COLUMN_ORDER, Entry, Part
from catglm.core.rows import Rows
from catglm.data.columns import Table
from catglm.data.sample import Observations, Sample
from catglm.formula.encoder import Regressor, Storage
from catglm.inference.parameters import SLOPES, ModelTerm, Parameter, Shift, marked
from catglm.inference.specification import ComponentSpecification, Outline, View
from catglm.messages import FitError, listing
from catglm.models.single.specification_limits import refuse_excess

# New rows keep a relation if they miss it by no more than this many times what fitted rows do,
# plus a small share of a column's size, plus rounding in its terms.
_SLACK, _NEGLIGIBLE, _ROUNDING = 10.0, 1e-7, 1e-10


class Relation(NamedTuple):
    """Weights on [1, every regressor], whose sum is within `tolerance` of 0 on the fitted rows."""

    weights: Array
    tolerance: float


def spell_terms(terms: Sequence[ModelTerm]) -> tuple[str, str | None]:
    """Write terms as a right-hand side with wrappers, and as one for the scale."""
    sums = {
        effect: " + ".join(":".join(t.factors) for t in terms if t.effect == effect)
        for effect in (*SLOPES, "scale")
    }
    return (
        " + ".join(f"{effect}({sums[effect]})" for effect in SLOPES if sums[effect]) or "1",
        sums["scale"] or None,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class SingleSpecification(ComponentSpecification):
    """A ratio, a cdf and a design.

    Attributes
    ----------
    regressors : tuple of Regressor
        Every column that the formulas give, those in `aliased` included.
    absent_levels : tuple of (factor, level)
        Levels that the encoder knows, but the rows lack, as can happen under a node.
    relations : tuple of Relation
        What makes columns aliased. A row that breaks one has no estimable probabilities.
    reference : int, optional
        The position of the reference category, if it is not the last.
    offset : str, optional
        The table's column that holds the offset.
    indexed : bool
        Whether wide terms are stored by index, or like the others in full.
    """

    ratio: Ratio
    cdf: AnyCdf
    regressors: tuple[Regressor, ...]
    aliased: tuple[Regressor, ...] = ()
    absent_levels: tuple[tuple[str, Any], ...] = ()
    relations: tuple[Relation, ...] = ()
    reference: int | None = None
    sign: str = "plus"
    thresholds: str = "flexible"
    offset: str | None = None
    indexed: bool = True

    def __str__(self) -> str:
        arguments = self.arguments()
        extras = "".join(
            f", {name}={arguments[name]!r}"
            for name in ("scale", "thresholds", "offset")
            if name in arguments
        )
        return f"{arguments['formula']} ({self.ratio.name}, {self.cdf.name}{extras})"

    @cached_property
    def order(self) -> Array:
        """The categories in the order of the equations, which puts the reference last."""
        order = np.arange(len(self.response.categories))
        return (
            order
            if self.reference is None
            else np.append(np.delete(order, self.reference), self.reference)
        )

    @cached_property
    def _position(self) -> Array:
        """Each category's place in `order`."""
        return np.argsort(self.order)

    @cached_property
    def equations(self) -> tuple[Any, ...]:
        """The category of each equation, and last the one that has none."""
        return tuple(self.response.categories[position] for position in self.order)

    @cached_property
    def active(self) -> list[Regressor]:
        """The regressors that have coefficients."""
        aliased = set(self.aliased)
        return [regressor for regressor in self.regressors if regressor not in aliased]

    @cached_property
    def attributes(self) -> list[Regressor]:
        """The regressors that differ between equations."""
        return []

    @cached_property
    def columns(self) -> list[Regressor]:
        """The regressors in x, in its order."""
        attributes = set(self.attributes)
        return sorted(
            (r for r in self.active if r not in attributes),
            key=lambda r: COLUMN_ORDER.index(r.effect),
        )

    @cached_property
    def storage(self) -> Storage:
        """How the columns of x are stored."""
        return self.encoder.storage(self.columns, self.indexed)

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood in the public parameters."""
        q = len(self.response.categories) - 1
        predictor = Predictor.of(
            q,
            Counter(r.effect for r in self.columns),
            attributes=[r.effect == "local" for r in self.attributes],
            shape=isinstance(self.cdf, StudentFamily),
            # Any one or two intercepts are equidistant and symmetric already.
            thresholds=self.thresholds if q > 2 else "flexible",
            sign=1.0 if self.sign == "plus" else -1.0,
            n_stored=self.storage.n_stored,
        )
        return Likelihood(self.ratio, self.cdf, predictor)

    def regressors_of(self, part: Part) -> list[Regressor]:
        """List the regressors that a part of the predictor multiplies."""
        spans = self.likelihood.predictor.spans
        return self.columns[spans[part.effect]] if part.effect in spans else self.attributes

    def _parameter(self, part: Part, regressors: list[Regressor], entry: Entry) -> Parameter:
        category = None if entry.equation is None else self.equations[entry.equation]
        suffix = "" if entry.equation is None else f"[{category}]"
        if entry.column is None:
            return Parameter(entry.name + suffix, part.effect, category=category)
        r = regressors[entry.column]
        return Parameter(marked(r.effect, r.name) + suffix, r.effect, r.term, r.name, category)

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [
            self._parameter(part, regressors, entry)
            for part in self.likelihood.predictor.parts
            for regressors in [self.regressors_of(part)]
            for entry in part.entries()
        ]

    @cached_property
    def terms(self) -> list[ModelTerm]:
        return list(dict.fromkeys(ModelTerm(r.term, r.effect) for r in self.regressors))

    @cached_property
    def variables(self) -> dict[str, str]:
        return {name: name for name in self.encoder.variables(self.active)}

    @property
    def other_columns(self) -> list[str]:
        return [self.offset] if self.offset else []

    def check_size(self, sample: Sample, penalized: bool = False) -> None:
        """Refuse a model that is too large, before anything is allocated for it.

        A `penalized` fit has no covariance, so it can have far more parameters.
        """
        refuse_excess(self, sample, penalized)

    def check_names(self) -> None:
        """Refuse parameters that could not be told apart."""
        if len(set(self.names)) < len(self.names):
            repeated = [name for name, count in Counter(self.names).items() if count > 1]
            raise FitError(
                f"Two parameters would be named {listing(repeated, 3)}. Rename the column or the"
                " category."
            )

    def rows(self, table: Table, codes: Array | None = None, weights: Array | None = None) -> Rows:
        """Encode a table for the likelihood."""
        if codes is None:
            codes = np.zeros(len(table), np.intp)
        elif self.reference is not None:
            codes = self._position.take(codes)
        offset = table.columns.get(self.offset or "")
        x = self.storage.encode(table)
        return Rows(
            x, codes, len(self.order) - 1, weights, None if offset is None else np.asarray(offset)
        )

    def encode(self, part: Observations) -> Rows:
        """Encode observations for the likelihood."""
        return self.rows(part.table, part.codes, part.weights)

    def probabilities(self, params: Array, table: Table) -> Array:
        return self.likelihood.probabilities(params, self.rows(table))[self._position]

    def expand(self, params: Array, table: Table) -> Expansion:
        return expand_likelihood(self.likelihood, params, self.rows(table)).take(self._position)

    @property
    def aliased_variables(self) -> list[str]:
        return self.encoder.variables(self.aliased)

    @property
    def confounded(self) -> set[str]:
        sizes = [np.abs(relation.weights[1:]) for relation in self.relations]
        involved = (np.flatnonzero(size > _NEGLIGIBLE * size.max()) for size in sizes)
        return {
            regressor.name
            for regressor in (self.regressors[place] for places in involved for place in places)
            if not all(self.encoder.factors[part.factor].width for part in regressor.parts)
        }

    def estimable(self, table: Table) -> Array | None:
        """Mark the rows that keep every relation. One that reads a missing variable is skipped."""
        if not (self.aliased and self.relations):
            return None
        weights = np.array([relation.weights for relation in self.relations])
        lacking = {
            code
            for code, f in self.encoder.factors.items()
            if not table.columns.keys() >= {*f.variables}
        }
        absent = np.array([any(p.factor in lacking for p in r.parts) for r in self.regressors])
        usable = ~weights[:, 1:][:, absent].any(axis=1)
        used = np.flatnonzero(weights[usable, 1:].any(axis=0))
        x = self.encoder.storage([self.regressors[place] for place in used]).encode(table)
        constants, slopes = weights[usable, :1], weights[usable][:, 1 + used]
        seen = np.array([relation.tolerance for relation in self.relations])[usable, None]
        allowed = _SLACK * seen + _NEGLIGIBLE + _ROUNDING * np.sqrt(slopes**2 @ squared(x))
        return (np.abs(constants + slopes @ x) <= allowed).all(axis=0)

    def row_loglikes(self, params: Array, rows: Observations) -> Array:
        return self.likelihood.row_loglikes(params, self.encode(rows))

    def row_scores(self, params: Array, rows: Observations) -> Array:
        return self.likelihood.row_scores(params, self.encode(rows))

    def eta(self, params: Array, table: Table) -> Array:
        """Return the predictors, (q, n)."""
        return self.likelihood.eta(params, self.rows(table))[0]

    def expand_eta(self, params: Array, table: Table) -> Expansion:
        """Return the predictors with their derivatives."""
        eta, design = self.likelihood.eta(params, self.rows(table))
        return Expansion.of_predictor(eta, design, self.likelihood.predictor)

    def views(self) -> Mapping[str, View]:
        labels = pd.Index(self.equations[:-1], tupleize_cols=False)
        return {"linear": View(labels, self.eta, self.expand_eta)}

    def members(self, node: str | None) -> Array:
        return np.arange(len(self.order))

    @cached_property
    def _slopes_reading(self) -> dict[str, dict[Regressor, list[int]]]:
        """For each variable, the regressors that read it and where their coefficients are."""
        places: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        for place, parameter in enumerate(self.parameters):
            places[parameter.effect, parameter.column].append(place)
        found: dict[str, dict[Regressor, list[int]]] = defaultdict(dict)
        for regressor in self.active:
            for name in self.encoder.variables([regressor]):
                found[name][regressor] = places[regressor.effect, regressor.name]
        return dict(found)

    def _plain_slopes(self, variable: str) -> list[tuple[int, int]] | None:
        """Pair each equation with the variable's slope in it, if it is one bare linear term."""
        using = list(self._slopes_reading.get(variable, ()))
        if not using:
            return []
        regressor = using[0]
        factor = self.encoder.factors[using[0].parts[0].factor]
        bare = len(using) == 1 and len(regressor.parts) == 1 and factor.program.source is None
        if (
            not bare
            or regressor.effect not in ("global", "local")
            or variable == self.offset
            or self.likelihood.predictor.constraint is not None
        ):
            return None
        slopes = self._slopes_reading[variable][regressor]
        return list(enumerate(slopes * ((len(self.order) - 1) // len(slopes))))

    def shifts(self, variable: str) -> list[Shift] | None:
        pairs = self._plain_slopes(variable)
        return (
            None
            if pairs is None
            else [Shift(*pair, self.likelihood.predictor.sign) for pair in pairs]
        )

    def revised(self, changes: Mapping[ModelTerm, str | None]) -> Self:
        """Drop terms (None), give them another effect, or add them to the "scale"."""
        kept, added = [], []
        for regressor in self.regressors:
            effect = changes.get(ModelTerm(regressor.term, regressor.effect), regressor.effect)
            if effect == "scale" and regressor.effect != "scale":
                kept.append(regressor)
                added.append(regressor._replace(effect=effect))
            elif effect is not None:
                kept.append(regressor._replace(effect=effect))
        return replace(self, regressors=(*kept, *added), aliased=(), absent_levels=(), relations=())

    def start_from(self, other: SingleSpecification, params: Array) -> Array | None:
        """Restate another model's estimates as this one's, or return None if they do not fit in."""
        if other.equations != self.equations:
            return None
        known = dict(zip(other.names, params))
        shared = {
            p.column: value for p, value in zip(other.parameters, params) if p.effect == "global"
        }
        start, used = [], set()
        for parameter in self.parameters:
            spread = parameter.effect == "local" and parameter.name not in known
            start.append(
                shared.get(parameter.column, 0.0)
                if spread
                else known.get(parameter.name, float(parameter.effect == "phi"))
            )
            used.add(parameter.column if spread else parameter.name)
        return np.array(start) if used.issuperset(known) else None

    def outline(self) -> Outline:
        effects = {regressor.effect for regressor in self.active}
        design = " + ".join(effect for effect in (*SLOPES, "scale") if effect in effects)
        return Outline(self.ratio.name, self.cdf.name, design or "intercepts only")

    def arguments(self) -> dict[str, Any]:
        right, scale = spell_terms(self.terms)
        left = " + ".join(program.expression.code for program in self.gatherer.response)
        reference = None if self.reference is None else self.equations[-1]
        options = {
            "scale": scale,
            "reference": reference,
            "sign": self.sign,
            "thresholds": self.thresholds,
            "offset": self.offset,
        }
        defaults = {"sign": "plus", "thresholds": "flexible"}
        stated = {name: value for name, value in options.items() if value != defaults.get(name)}
        return {
            "formula": f"{left} ~ {right}",
            "ratio": self.ratio.name,
            "cdf": self.cdf.name,
            **stated,
        }
