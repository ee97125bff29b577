"""The model for one (ratio, cdf, design) triplet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.basis import ColumnSummary
from catglm.core.estimation import estimate
from catglm.core.problem import LARGE, Problem, default_tolerance
from catglm.core.rows import RowSource
from catglm.core.solver import Settings
from catglm.core.starts import Restart
from catglm.core.threads import thread_pool
from catglm.formula.encoder import Regressor
from catglm.formula.new_data import NewRows, labelled_columns
from catglm.formula.sample import Sample
from catglm.formula.scope import Scope, caller_names, open_scope
from catglm.inference.protocol import FitOptions
from catglm.model import aliasing
from catglm.model.arrays import build_from_arrays
from catglm.model.base import CategoricalModel, Recipe
from catglm.model.building import DataOptions, ModelOptions, build, option_names, sort_options
from catglm.model.component import ComponentResults
from catglm.model.specification import Specification

MODEL_KEYWORDS = (*option_names(ModelOptions), *option_names(DataOptions), "tree", "nodes")


class CatGLM(CategoricalModel):
    """A regression model for a categorical response: r_j(pi) = F(eta_j).

    Parameters
    ----------
    endog : array-like
        The response, or a matrix of counts with a column for each category.
    exog : array-like or DataFrame, optional
        The covariates, without a constant. Plain arrays have columns named x1, x2, ...
    local, stereotype : list of str or int, optional
        Columns with these effects, by name, position or mask. The others follow `design`.
    **options
        The model and data options of `catglm`, except `tree` and `nodes`. `scale` is a formula
        in the columns of `exog`.

    See Also
    --------
    CatGLM.from_formula
    """

    kind = "flat"
    specification: Specification
    # Trees are built from this class, so they register here.
    tree_builder: ClassVar[Callable[..., CategoricalModel]]

    def __init__(
        self, endog: Any, exog: Any = None, *, local: Any = (), stereotype: Any = (), **options: Any
    ) -> None:
        own, data = sort_options(options, option_names(ModelOptions), option_names(DataOptions))
        model_options = ModelOptions(**own)
        effects = {"local": local, "stereotype": stereotype}

        def from_arrays(scope: Scope, data_options: DataOptions) -> CatGLM:
            return self.checked_on(
                *build_from_arrays(endog, effects, scope, data_options, model_options)
            )

        scope = Scope(None if exog is None else labelled_columns(exog))
        self.__dict__.update(vars(Recipe(from_arrays, scope, DataOptions(**data)).make()))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any = None,
        subset: Any = None,
        *,
        eval_env: Any = 0,
        **options: Any,
    ) -> Any:
        """Build a model from a formula, without fitting it.

        Parameters
        ----------
        formula, data, eval_env, **options
            As for `catglm`, without the options of `fit`.
        subset : array-like, optional
            Rows of `data` to use, as for `data.loc`.

        Returns
        -------
        CatGLM, or a TreeModel if `tree` is given
        """
        scope = open_scope(data if subset is None else data.loc[subset], caller_names(eval_env))
        return cls.from_scope(formula, scope, options, {})

    @classmethod
    def from_scope(
        cls, formula: str, scope: Scope, options: dict[str, Any], clusters: dict[str, Any]
    ) -> Any:
        """Build a model from opened data, dropping the rows whose clusters are missing too."""
        own, data, tree = sort_options(
            options, option_names(ModelOptions), option_names(DataOptions), ("tree", "nodes")
        )
        model_options = ModelOptions(**own)
        if tree.get("tree") is not None:
            make = partial(
                cls.tree_builder, formula, model_options, tree["tree"], tree.get("nodes")
            )
        elif tree.get("nodes"):
            raise ValueError("nodes= sets options for the nodes of a tree. Pass tree= too.")
        else:
            make = partial(cls._from_formula, formula, model_options)
        return Recipe(make, scope, DataOptions(**data, clusters=clusters)).make()

    @classmethod
    def _from_formula(
        cls, formula: str, options: ModelOptions, scope: Scope, data_options: DataOptions
    ) -> Self:
        return cls.checked_on(*build(formula, scope, data_options, options))

    @classmethod
    def checked_on(cls, specification: Specification, sample: Sample) -> Self:
        """Join a specification to rows, dropping the columns that are aliased on them."""
        if specification.aliased:
            specification = replace(specification, aliased=(), absent_levels=())
        specification.check_size(sample)
        model = cls.of(specification, sample)
        with thread_pool(sample.totals.n_observations >= LARGE):
            if aliasing.collinear(specification, model.geometry):
                model = cls.of(aliasing.without_absent_levels(specification, sample), sample)
                model = model._without(aliasing.collinear(model.specification, model.geometry))
            if specification.attributes or specification.likelihood.predictor.n_scale:
                model = model._without(
                    aliasing.unidentified(model.specification, model.problem(FitOptions()))
                )
        model.specification.check_names()
        return model

    def on(self, sample: Sample) -> Self:
        return self.checked_on(replace(self.specification, response=sample.response), sample)

    @cached_property
    def source(self) -> RowSource:
        """The encoded rows."""
        return self.sample.source(self.specification.encode)

    @cached_property
    def geometry(self) -> ColumnSummary:
        """How the encoded columns lie to one another."""
        return ColumnSummary.of(self.source, len(self.specification.columns))

    def _without(self, aliased: list[Regressor]) -> Self:
        if not aliased:
            return self
        return self.of(
            replace(self.specification, aliased=(*self.specification.aliased, *aliased)),
            self.sample,
        )

    def problem(self, options: FitOptions) -> Problem:
        """Describe the maximization to the core."""
        specification, totals = self.specification, self.sample.totals
        likelihood = specification.likelihood
        if options.penalty and not likelihood.predictor.linear:
            raise ValueError(
                "penalty='jeffreys' does not apply with scale or stereotype terms, or with"
                " estimated df. Remove those, or the penalty."
            )
        basis = self.geometry.basis(likelihood.predictor, specification.offset is not None)
        tol = options.tol or default_tolerance(len(self.source))
        settings = Settings(
            options.method,
            options.maxiter,
            tol,
            min(1.0, totals.counts.sum() / totals.n_observations),
        )
        return Problem(
            replace(likelihood, basis=basis),
            self.source,
            totals.counts[specification.order],
            settings,
            options.penalty,
        )

    def solve(
        self, options: FitOptions, start: Array | None = None, restart: Restart = "always"
    ) -> ComponentResults:
        result = estimate(self.problem(options), start, options.information, restart)
        if options.penalty and result.n_binding:
            raise ValueError(
                "penalty='jeffreys' has no maximum here: it grows without limit where two "
                "cumulative curves touch. Make the local terms global, or use another ratio."
            )
        ran_away = (
            not (result.stationary or self.specification.likelihood.concave)
            and options.maxiter >= FitOptions.maxiter
        )
        if options.penalty and ran_away:
            raise ValueError(
                "penalty='jeffreys' has no maximum here: with this ratio and cdf the information,"
                " and so the penalty, can grow without limit. Use cdf='logistic', or the cumulative"
                " or sequential ratio."
            )
        return ComponentResults(self, result, options)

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
        return self.specification.encode(self.sample.in_memory("exog")).x.T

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
