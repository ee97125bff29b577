"""The model that `choice_glm` builds, unless it has nests or random coefficients."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.distributions.cdfs import Logistic
from catglm.core.information import Covariance
from catglm.core.optimize.objective import LARGE
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.optimize.search import Restart
from catglm.core.optimize.verdict import Estimate
from catglm.core.penalties.shrinkage import Shrinkage
from catglm.core.rows import Rows, RowSource
from catglm.core.threads import thread_pool
from catglm.data.columns import as_coded
from catglm.data.sample import Observations, Sample
from catglm.formula.scope import Scope
from catglm.inference.options import FitOptions
from catglm.messages import FitError
from catglm.models.choice.aliasing import without_unidentified
from catglm.models.choice.batches import Batches
from catglm.models.choice.fit import ChoiceFit
from catglm.models.choice.layout import CHOICE_SETS, ChoiceSets, PackedLayout, WideLayout
from catglm.models.choice.reading import read_utilities
from catglm.models.choice.specification import ChoiceSpecification
from catglm.models.single import aliasing
from catglm.models.single.fit import SingleFit
from catglm.models.single.model import SingleModel
from catglm.models.single.penalized_problem import Column, Problem, single_problem
from catglm.models.single.specification import SingleSpecification
from catglm.models.single.state import read_specification
from catglm.results.request import DataOptions, Request
from catglm.saving.samples import read_table, write_table
from catglm.saving.values import State


class ChoiceModel(SingleModel):
    """A reference-ratio model on long data: with the logistic cdf, the conditional logit."""

    kind = "choice"
    keywords: ClassVar[tuple[str, ...]] = ("case", "alternative", "ranked", "counts", "seed")
    fit_type: ClassVar[type[ChoiceFit]] = ChoiceFit
    specification_type: ClassVar[type[ChoiceSpecification]] = ChoiceSpecification
    specification: ChoiceSpecification

    @classmethod
    def suits(cls, request: Request) -> bool:
        return "case" in request.extras

    @classmethod
    def read(cls, request: Request, scope: Scope, options: DataOptions) -> Self:
        given = (
            name
            for name, value in request.extras.items()
            if value is not None and value is not False
        )
        if stray := [name for name in given if name not in cls.keywords]:
            raise ValueError(
                f"{stray[0]}= does not apply to a {cls.specification_type.title}. shared_nest goes"
                " with nests; panel, draws and correlated go with random; and a model has nests or"
                " random coefficients, not both."
            )
        return cls.pending_on(*cls.read_parts(request, scope, options))

    @classmethod
    def read_parts(
        cls, request: Request, scope: Scope, options: DataOptions
    ) -> tuple[ChoiceSpecification, Sample]:
        """Read the specification and the rows."""
        return read_utilities(request, scope, options)

    # Aliasing.

    @property
    def declared(self) -> ChoiceSpecification:
        specification = self._pending or self.specification
        assert isinstance(specification, ChoiceSpecification)
        return specification.unaliased()

    @classmethod
    def checked_on(cls, specification: SingleSpecification, sample: Sample) -> Self:
        assert isinstance(specification, ChoiceSpecification)
        logit = specification.unaliased().as_kind(ChoiceSpecification)
        logit.check_size(sample)
        with thread_pool(sample.totals.n_observations >= LARGE):
            model = ChoiceModel.of(logit, sample)._identified()
            model.specification.check_size(sample)
            model.specification.check_names()
            return cls.extending(specification, model)

    def _identified(self) -> ChoiceModel:
        model = self
        if aliasing.collinear(self.specification, self.geometry):
            present = aliasing.without_absent_levels(self.specification, self.sample)
            model = self.of(present, self.sample)
            model = model._without(aliasing.collinear(present, model.geometry))
        specification, linear = model.specification, model
        if not specification.likelihood.concave:
            terms = tuple(r for r in specification.regressors if r.effect in ("global", "local"))
            linear = self.of(replace(specification, regressors=terms, cdf=Logistic()), self.sample)
        if linear.specification.parameters:
            kept = without_unidentified(specification, linear.specification, linear.objective())
            model = model if kept is specification else self.of(kept, self.sample)
        if specification.likelihood.predictor.has("scale"):
            model = model._without(aliasing.unidentified(model.specification, model.objective()))
        return model

    @classmethod
    def extending(cls, specification: ChoiceSpecification, logit: ChoiceModel) -> Any:
        """Build this kind of model on a conditional logit whose aliased columns are dropped."""
        return logit

    def plain(self, **changes: object) -> ChoiceModel:
        """Return the conditional logit on the same cases, with any changes to its specification."""
        logit = self.specification.as_kind(ChoiceSpecification, **changes)
        return ChoiceModel.pending_on(logit, self.sample)

    # The likelihood.

    @cached_property
    def source(self) -> RowSource:
        if self._pending:
            return self._checked.source
        specification, rows = self.specification, self.sample.in_memory("A choice model")
        if isinstance(specification.layout, WideLayout):
            return specification.encode(rows)
        batches = specification.batches(rows.table)
        return Batches([specification.encode(rows.take(batch)) for batch in batches])

    def objective(self) -> RowObjective:
        objective = super().objective()
        if self.specification.outcome != "ranks" or not isinstance(self.source, Rows):
            return objective
        return replace(objective, counts=self.source.counts())

    def solve(
        self, options: FitOptions, start: Array | None = None, restart: Restart = "always"
    ) -> SingleFit:
        if isinstance(options.penalty, Shrinkage) or self.specification.parameters:
            return super().solve(options, start, restart)
        none, flags, root = np.empty(0), np.empty(0, bool), np.empty((0, 0))
        loglike = self.derivatives(none, None)[0]
        fit = Estimate(
            none,
            Covariance(root),
            loglike,
            flags,
            root,
            flags,
            True,
            0,
            0.0,
            0,
            options.information,
        )
        return self.fit_type(self, fit, options)

    def penalized_problem(self, shrinkage: Shrinkage) -> Problem:
        specification = self.specification
        if specification.written_out and any(c.slot is not None for c in specification.listed):
            raise FitError("Without constants, a lasso or ridge takes global terms only.")
        spreads = dict(zip(specification.listed, self.spreads()))
        columns = {
            (column.parameter.effect, column.parameter.column): Column(spread)
            for column, spread in spreads.items()
        }
        return single_problem(specification, self.sample, self.source, shrinkage, columns)

    def spreads(self) -> Array:
        """Return the weighted sd of each listed column's regressor over the long rows."""
        specification, rows = self.specification, self.sample.in_memory("A penalty")
        regressors = [column.regressor for column in specification.listed if column.regressor]
        sums = np.zeros((3, len(regressors)))
        origin = None
        for batch in specification.batches(rows.table):
            menu = specification.menu(
                rows.table.take(batch), specification.encoder.variables(regressors)
            )
            values = specification.encoder.encode(menu.table, regressors)
            origin = values[:, :1] if origin is None else origin
            weights = (menu.available * rows.unit_weights()[batch]).ravel()
            sums += [(values - origin) ** power @ weights for power in range(3)]
        return np.sqrt(np.maximum(sums[2] / sums[0] - (sums[1] / sums[0]) ** 2, 0.0))

    # Saving.

    def specification_state(self) -> State:
        specification, layout = self.specification, self.specification.layout
        inherited = {field.name for field in fields(SingleSpecification)} | {"layout"}
        own = (field.name for field in fields(specification) if field.name not in inherited)
        return {
            **super().specification_state(),
            "layout": vars(layout).copy(),
            "packed": isinstance(layout, PackedLayout),
            "choice": {name: getattr(specification, name) for name in own},
        }

    @classmethod
    def restore_specification(cls, state: State, shared: State) -> SingleSpecification:
        layout = (PackedLayout if state.get("packed") else WideLayout)(**state["layout"])
        kind = partial(cls.specification_type, layout=layout, **state.get("choice", {}))
        return read_specification(state, shared, kind)

    def state(self, with_rows: bool) -> State:
        state, sample = super().state(with_rows), self.sample
        if with_rows and isinstance(sample, Observations) and CHOICE_SETS in sample.table.columns:
            sets = PackedLayout.sets(sample.table)
            state["sets"] = {"rows": write_table(sets.rows), "bounds": sets.bounds}
        return state

    @classmethod
    def restore(cls, state: State, kinds: Mapping[str, Any]) -> Self:
        model = super().restore(state, kinds)
        if "sets" in state:
            sample, rows = model.sample.in_memory("Loading"), read_table(state["sets"]["rows"])
            codes = as_coded(sample.table.columns[CHOICE_SETS]).codes
            sets = ChoiceSets(codes, (), rows=rows, bounds=state["sets"]["bounds"])
            model.sample = sample.assign({CHOICE_SETS: sets})
        return model


class ExtendedModel(ChoiceModel):
    """A model that adds parameters to a conditional logit, and has a likelihood of its own."""

    refused_effects: ClassVar[tuple[str, ...]] = ("stereotype",)

    @classmethod
    def checked_on(cls, specification: SingleSpecification, sample: Sample) -> Self:
        assert isinstance(specification, ChoiceSpecification)
        title, effects = specification.title, {term.effect for term in specification.terms}
        specification.require_utilities(f"A {title}")
        if specification.sign == "minus":
            raise FitError(f"A {title} takes no sign='minus': its coefficients add to utility.")
        if refused := effects.intersection(cls.refused_effects):
            raise FitError(f"A {title} takes no {min(refused)} terms.")
        return super().checked_on(specification, sample)

    @classmethod
    def extending(cls, specification: ChoiceSpecification, logit: ChoiceModel) -> Any:
        shared = {f.name: getattr(logit.specification, f.name) for f in fields(ChoiceSpecification)}
        model = cls.of(replace(specification, **shared), logit.sample)
        model.specification.check_names()
        model.logit = logit
        return model

    @cached_property
    def logit(self) -> ChoiceModel:
        """The conditional logit with the same utilities."""
        return ChoiceModel.of(self.specification.as_kind(ChoiceSpecification), self.sample)

    def design_matrix(self, new: Any = None, *, rows: int = 3, params: Any = None) -> pd.DataFrame:
        """Show Z for the utilities' own parameters, as for the conditional logit."""
        size = len(self.logit.specification.names)
        return self.logit.design_matrix(
            new, rows=rows, params=params if params is None else self.checked(params)[:size]
        )

    def for_penalty(self, shrinkage: Shrinkage | None) -> Self:
        raise FitError(
            f"A {self.specification_type.title} takes no penalty. Choose its terms with stepwise(),"
            " or penalize the conditional logit."
        )

    def solve(
        self, options: FitOptions, start: Array | None = None, restart: Restart = "always"
    ) -> SingleFit:
        if options.penalty:
            self.for_penalty(None)
        if not self._pending:
            return self.maximize(options, start, restart)
        self._checked.recipe = self.recipe
        return self._checked.solve(options, start, restart)

    def maximize(self, options: FitOptions, start: Array | None, restart: Restart) -> ChoiceFit:
        """Fit a model whose aliased columns are dropped."""
        raise NotImplementedError
