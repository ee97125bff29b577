"""The model for one (ratio, cdf, design) triplet."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.optimize.objective import LARGE
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.optimize.search import Restart
from catglm.core.optimize.verdict import estimate
from catglm.core.penalties.shrinkage import Shrinkage
from catglm.core.predictor.summary import ColumnSummary
from catglm.core.rows import RowSource
from catglm.core.threads import thread_pool
from catglm.data.response import Response
from catglm.data.sample import Sample
from catglm.formula.encoder import Regressor
from catglm.formula.new_data import NewRows
from catglm.formula.parser import parse_response
from catglm.formula.scope import Scope
from catglm.inference.options import FitOptions
from catglm.messages import FitError, listing
from catglm.models.reading import Plan, Reader
from catglm.models.single import aliasing
from catglm.models.single.fit import SingleFit
from catglm.models.single.penalized import penalized_fit
from catglm.models.single.penalized_problem import Problem, free_terms, single_problem
from catglm.models.single.reading import specify
from catglm.models.single.specification import Relation, SingleSpecification
from catglm.models.single.state import read_specification, write_specification
from catglm.results.fit import read_estimate
from catglm.results.model import Model
from catglm.results.request import DataOptions, Request
from catglm.saving.encoders import read_shared, write_shared
from catglm.saving.samples import read_sample, write_sample
from catglm.saving.values import State


class SingleModel(Model):
    """One (ratio, cdf, design) model on its rows."""

    kind = "flat"
    fit_type: ClassVar[type[SingleFit]] = SingleFit
    # The specification of a model whose aliased columns are yet to be found.
    _pending: SingleSpecification | None = None
    # Whether collinear columns were kept for a penalty, which a fit without it must drop.
    _keeps_all = False

    @classmethod
    def suits(cls, request: Request) -> bool:
        return True

    @classmethod
    def plan(cls, reader: Reader, request: Request) -> Plan:
        """Register what the model reads. Several nodes can share one reader."""
        return reader.plan(request.formula, request.options)

    @classmethod
    def specify(cls, plan: Plan, response: Response, **shared: Any) -> SingleSpecification:
        """Apply a plan to the response and the factors that the data turned out to have."""
        return specify(plan, response, **shared)

    @classmethod
    def read(cls, request: Request, scope: Scope, options: DataOptions) -> Self:
        reader = Reader(parse_response(request.formula), scope, options)
        plan = cls.plan(reader, request)
        shared, sample = reader.read()
        return cls.pending_on(cls.specify(plan, sample.response, **shared), sample)

    def specification_state(self) -> State:
        """Write the specification, without what it could share with other nodes."""
        return write_specification(self.specification)

    @classmethod
    def restore_specification(cls, state: State, shared: State) -> SingleSpecification:
        """Rebuild what `specification_state` wrote."""
        return read_specification(state, shared)

    def state(self, with_rows: bool) -> State:
        return {
            "shared": write_shared(self.specification),
            "specification": self.specification_state(),
            "sample": write_sample(self.sample, with_rows),
        }

    @classmethod
    def restore(cls, state: State, kinds: Mapping[str, Any]) -> Self:
        shared = read_shared(state["shared"])
        specification = cls.restore_specification(state["specification"], shared)
        return cls.of(specification, read_sample(state["sample"]))

    def restore_fit(self, state: State) -> SingleFit:
        options = FitOptions.read(state["options"], self.sample.provenance)
        self._keeps_all = isinstance(options.penalty, Shrinkage)
        return self.fit_type(self, read_estimate(state), options).restored(state)

    @classmethod
    def pending_on(cls, specification: SingleSpecification, sample: Sample) -> Self:
        """Do what `checked_on` does, but only when it is needed: a penalty has no use for it."""
        model = cls.__new__(cls)
        model._pending, model.sample = specification, sample
        return model

    @cached_property
    def _checked(self) -> Self:
        return self.checked_on(self.declared, self.sample)

    @cached_property
    def specification(self) -> SingleSpecification:
        """The model without its rows."""
        return self._checked.specification

    @property
    def declared(self) -> SingleSpecification:
        """The specification with every column, aliased or not."""
        specification = self._pending or self.specification
        if specification.aliased:
            return replace(specification, aliased=(), absent_levels=(), relations=())
        return specification

    @classmethod
    def checked_on(cls, specification: SingleSpecification, sample: Sample) -> Self:
        """Join a specification to rows, dropping the columns that are aliased on them."""
        if specification.aliased:
            specification = replace(specification, aliased=(), absent_levels=(), relations=())
        specification.check_size(sample)
        model = cls.of(specification, sample)
        with thread_pool(sample.totals.n_observations >= LARGE):
            if aliasing.collinear(specification, model.geometry):
                if aliasing.needs_dense(specification, model.geometry):
                    return cls.checked_on(replace(specification, indexed=False), sample)
                relations = aliasing.relations(specification, model.geometry)
                present = aliasing.without_absent_levels(specification, sample)
                model = cls.of(replace(present, relations=relations), sample)
                model = model._without(aliasing.collinear(model.specification, model.geometry))
            if specification.attributes or specification.likelihood.predictor.has("scale"):
                model = model._without(
                    aliasing.unidentified(model.specification, model.objective())
                )
        model.specification.check_names()
        return model

    def adopt(self, other: SingleModel) -> None:
        """Become a model that has been read, keeping its encoded rows."""
        self.__dict__ = dict(vars(other))

    def on(self, sample: Sample) -> Self:
        return self.pending_on(replace(self.declared, response=sample.response), sample)

    @cached_property
    def source(self) -> RowSource:
        """The encoded rows."""
        if self._pending:
            return self._checked.source
        return self.sample.row_source(self.specification.encode)

    @cached_property
    def geometry(self) -> ColumnSummary:
        """How the encoded columns lie to one another."""
        if self._pending:
            return self._checked.geometry
        predictor = self.specification.likelihood.predictor
        return ColumnSummary.of(self.source, predictor.n_columns, predictor.counts["scale"])

    def _without(self, aliased: list[Regressor]) -> Self:
        if not aliased:
            return self
        return self.of(
            replace(self.specification, aliased=(*self.specification.aliased, *aliased)),
            self.sample,
        )

    def objective(self) -> RowObjective:
        """Return the log-likelihood, in well-conditioned working parameters."""
        specification, totals = self.specification, self.sample.totals
        likelihood = specification.likelihood
        basis = self.geometry.basis(likelihood.predictor, specification.offset is not None)
        return RowObjective(
            replace(likelihood, basis=basis),
            self.source,
            totals.counts[specification.order],
            totals.counts.sum() / totals.n_observations,
        )

    def solve(
        self, options: FitOptions, start: Array | None = None, restart: Restart = "always"
    ) -> SingleFit:
        if isinstance(options.penalty, Shrinkage):
            return penalized_fit(self, options)
        if self._keeps_all:
            return self._checked.solve(options, start, restart)
        maximize = options.penalty.estimate if options.penalty else estimate
        result = maximize(self.objective(), options.settings, start, options.information, restart)
        return self.fit_type(self, result, options)

    def for_penalty(self, shrinkage: Shrinkage) -> Self:
        """Return the model with the columns that a penalty can fit, which may be collinear."""
        specification = self.declared
        specification.check_size(self.sample, penalized=True)
        specification.check_names()
        if shrinkage.form.splits and all(term.effect != "local" for term in specification.terms):
            raise FitError(
                f"penalty={shrinkage.penalty!r} shrinks local terms towards global ones, and this"
                " model has none. Pass design='local', or use penalty='group_lasso'."
            )
        if shrinkage.unpenalized:
            specification = self._with_free_terms_checked(shrinkage)
        model = self.of(specification, self.sample)
        model.recipe, model._keeps_all = self.recipe, True
        return model

    def _with_free_terms_checked(self, shrinkage: Shrinkage) -> SingleSpecification:
        """Drop the aliased columns of the unpenalized terms, which must be estimable alone."""
        whole = self.declared
        others = set(whole.terms) - free_terms(whole.terms, shrinkage.unpenalized)
        alone = self.checked_on(whole.revised(dict.fromkeys(others)), self.sample)
        if diverging := alone.solve(FitOptions()).results().diverging:
            raise FitError(
                f"The unpenalized terms separate the response, so {listing(diverging, 6)} have no"
                " finite estimate. Penalize them too, or merge sparse levels."
            )
        free = alone.specification
        shared = np.array([True, *map(set(free.regressors).__contains__, whole.regressors)])
        relations = [Relation(np.zeros(len(shared)), own.tolerance) for own in free.relations]
        for relation, own in zip(relations, free.relations):
            relation.weights[shared] = own.weights
        return replace(whole, aliased=free.aliased, relations=tuple(relations))

    def penalized_problem(self, shrinkage: Shrinkage) -> Problem:
        """Describe the penalized fit of a model from `for_penalty` to the core."""
        source = self.sample.row_source(self.specification.encode)
        return single_problem(self.specification, self.sample, source, shrinkage, {})

    def derivatives(
        self, params: Array, information: str | None
    ) -> tuple[float, Array, Array | None]:
        point = self.specification.likelihood.evaluate(self.source, params, information)
        return (
            point.value,
            point.score,
            None if point.information is None else point.information.dense(),
        )

    @property
    def exog(self) -> Array:
        """X, without a constant: its local, stereotype, global and scale columns, in that order."""
        return np.asarray(self.specification.encode(self.sample.in_memory("exog")).x).T

    def design_matrix(self, new: Any = None, *, rows: int = 3, params: Any = None) -> pd.DataFrame:
        """Show Z, the derivative of eta in the parameters, for a few rows.

        Parameters
        ----------
        new : DataFrame, optional
            The rows to show; by default the first that were fitted.
        rows : int
            How many fitted rows to show.
        params : array-like, optional
            Needed only with scale or stereotype terms, whose Z depends on the parameters.

        Returns
        -------
        DataFrame
            J - 1 rows for each observation, and a column for each parameter.
        """
        specification = self.specification
        predictor = self.specification.likelihood.predictor
        if new is None:
            first = self.sample.in_memory("design_matrix").by_row().take(slice(rows))
            shown = NewRows(first.table, first.index)
        else:
            shown = specification.read(specification.open(new))
        if params is None and not predictor.linear:
            raise ValueError("This model's Z depends on its parameters. Pass params=fit.params.")
        at = np.zeros(predictor.size) if params is None else self.checked(params)
        design = specification.likelihood.linearize(at, specification.rows(shown.table)).design
        z = shown.spread(predictor.collect(design.dense(), axis=1)).transpose(2, 0, 1)
        index = pd.MultiIndex.from_product(
            [shown.index.to_flat_index(), specification.equations[:-1]], names=["row", "equation"]
        )
        return pd.DataFrame(z.reshape(-1, predictor.size) + 0.0, index, specification.names)
