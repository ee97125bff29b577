"""The statsmodels interface that every kind of model shares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModel

from catglm.core import Array
from catglm.core.optimize.search import Restart
from catglm.core.threads import map_blocks
from catglm.data.columns import is_names, is_vector
from catglm.data.sample import DESIGN_COLUMNS, Sample
from catglm.formula.scope import Scope
from catglm.inference.effects.prediction import predict_at
from catglm.inference.options import FIT_KEYWORDS, FitOptions
from catglm.inference.specification import Specification
from catglm.inference.variance.sandwich import Total
from catglm.inference.variance.table import design_columns
from catglm.results.request import DataOptions, Request, sort_options
from catglm.saving.file import Saved
from catglm.saving.values import State


class Recipe(NamedTuple):
    """How a model was built, so that it can be built again with clusters that drop more rows."""

    build: Callable[[Scope, DataOptions], Any]
    scope: Scope
    options: DataOptions

    def make(self) -> Any:
        """Build the model, and leave it this recipe."""
        model = self.build(self.scope, self.options)
        model.recipe = self._replace(scope=self.scope.replay())
        return model


def _has_rows(value: Any, scope: Scope) -> bool:
    return is_vector(value) and len(value) == scope.n_rows


class Model(LikelihoodModel):
    """A specification and its sample. Each subclass is a kind of model.

    Attributes
    ----------
    specification
        The model without its rows.
    sample
        The rows.
    """

    # The kind's name in saved files, and the keywords that it alone takes.
    kind: ClassVar[str]
    keywords: ClassVar[tuple[str, ...]] = ()
    k_constant = 1
    recipe: Recipe | None = None
    specification: Any
    sample: Sample

    @classmethod
    def suits(cls, request: Request) -> bool:
        """Tell whether the request is for this kind of model."""
        return any(request.extras.get(name) is not None for name in cls.keywords)

    @classmethod
    def read(cls, request: Request, scope: Scope, options: DataOptions) -> Model:
        """Read the model and its rows."""
        raise NotImplementedError

    def state(self, with_rows: bool) -> State:
        """Return what a saved file holds of the model."""
        raise NotImplementedError

    @classmethod
    def restore(cls, state: State, kinds: Mapping[str, Any]) -> Model:
        """Rebuild a model from its `state`. `kinds` has every kind of model by name."""
        raise NotImplementedError

    def restore_fit(self, state: State) -> Any:
        """Rebuild a fit of this model from its state."""
        raise NotImplementedError

    @classmethod
    def of(cls, specification: Specification, sample: Sample) -> Self:
        """Join a specification to rows as they are, with no checks."""
        # The base constructor would copy and inspect a dense exog that we have no use for.
        model = cls.__new__(cls)
        model.specification, model.sample = specification, sample
        return model

    def solve(
        self, options: FitOptions, start: Array | None = None, restart: Restart = "always"
    ) -> Any:
        """Fit without warnings."""
        raise NotImplementedError

    def derivatives(
        self, params: Array, information: str | None
    ) -> tuple[float, Array, Array | None]:
        """Return the log-likelihood, the score and the named information."""
        raise NotImplementedError

    def on(self, sample: Sample) -> Self:
        """Return the same model on other rows."""
        raise NotImplementedError

    def fit(self, start_params: Any = None, **options: Any) -> Any:
        """Maximize the likelihood.

        Parameters
        ----------
        start_params : array-like or Series, optional
        **options
            `method`, `maxiter`, `tol`, `information`, `penalty`, `cov_type` and `cov_kwds`, as
            for `catglm`; and `disp`, to print the outcome.

        Returns
        -------
        CatGLMResults
        """
        keywords, extra = sort_options(options, FIT_KEYWORDS, ["disp"])
        clusters = design_columns(keywords.get("cov_type"), keywords.get("cov_kwds"))
        model = self._with_design(clusters) if clusters else self
        return model.fit_as_read(start_params, **keywords, **extra)

    def fit_as_read(self, start_params: Any = None, disp: Any = False, **keywords: Any) -> Any:
        """Fit with warnings, to a sample that holds any columns that `cov_kwds` names."""
        start = None if start_params is None else self.checked(start_params, "start_params")
        results = self.solve(FitOptions.read(keywords, self.sample.provenance), start).announce()
        if disp:
            print(
                f"llf {results.llf:.6f} after {results.mle_retvals['iterations']} iterations;"
                f" converged: {results.converged}"
            )
        return results

    def _with_design(self, design: dict[str, Any]) -> Self:
        """Return the model with other clusters or replicate weights."""
        recipe = self.recipe
        if recipe is not None and all(
            isinstance(v, str) or (is_names(v) and k == "replicates") or _has_rows(v, recipe.scope)
            for k, v in design.items()
        ):
            scope, before = recipe.scope.replay(), self.specification.gatherer.design
            for key in before:
                scope.vectors.pop(key, None)
            return recipe._replace(
                scope=scope, options=replace(recipe.options, clusters=design)
            ).make()
        rows = self.sample.in_memory("Adding clusters")
        provenance, replicated = rows.provenance, "replicates" in design
        surveyed = provenance.weighting == "sampling" or set(design) != {"groups"}
        if replicated or (surveyed and provenance.n_zero_weight + provenance.n_missing):
            raise ValueError(
                "This fit no longer holds the data that the survey design needs: replicate weights,"
                " or the clusters of rows that were dropped. Pass cov_kwds to catglm() itself."
            )
        columns = {n: c for n, c in rows.table.columns.items() if n not in DESIGN_COLUMNS}
        columns |= {f"({name})": rows.column(name, value) for name, value in design.items()}
        provenance = replace(provenance, clustered=True, replicated=False)
        table = replace(rows.table, columns=columns)
        return self.on(replace(rows, table=table, provenance=provenance, outside=None))

    def checked(self, params: Any, name: str = "params") -> Array:
        """Return parameters as an array, matching a Series by name."""
        names = self.specification.names
        if isinstance(params, pd.Series) and set(params.index) == set(names):
            params = params[names]
        values = np.array(params, float)
        if values.shape != (len(names),) or not np.isfinite(values).all():
            raise ValueError(
                f"{name} must be {len(names)} finite numbers, in the order of exog_names."
            )
        return values

    def loglike(self, params: Any) -> float:
        """Return the log-likelihood; -inf where a response has no positive probability."""
        return self.derivatives(self.checked(params), None)[0]

    def score(self, params: Any) -> Array:
        """Return the gradient of the log-likelihood."""
        return self.derivatives(self.checked(params), None)[1]

    def hessian(self, params: Any) -> Array:
        """Return the second derivatives of the log-likelihood: minus the observed information."""
        return -np.asarray(self.derivatives(self.checked(params), "observed")[2])

    def information(self, params: Any) -> Array:
        """Return the expected (Fisher) information."""
        return np.asarray(self.derivatives(self.checked(params), "expected")[2])

    def _by_row(self, function: Callable[..., Array], params: Any) -> Array:
        rows = self.sample.in_memory("A value for each row")
        total = Total(
            partial(function, self.checked(params)), len(params), self.specification.units
        )
        blocks, units = total.blocks(rows)
        parts = map_blocks(lambda at: total.contributions(rows.take(at)), blocks)
        values = np.concatenate(list(parts), axis=-1)
        if units is not None:
            values = values[..., np.argsort(np.r_[tuple(blocks)])]
        values *= rows.unit_weights()
        return (
            np.add.reduceat(values, rows.first_of_each_row, axis=-1) if rows.grouped else values
        ).T

    def loglikeobs(self, params: Any) -> Array:
        """Return each row's weighted log-likelihood, (n,)."""
        return self._by_row(self.specification.row_loglikes, params)

    def score_obs(self, params: Any) -> Array:
        """Return each row's weighted score, (n, k)."""
        return self._by_row(self.specification.row_scores, params)

    def predict(
        self,
        params: Any,
        exog: Any = None,
        which: str = "prob",
        *,
        offset: Any = None,
        **options: Any,
    ) -> Any:
        """Predict at any parameters. See `CatGLMResults.predict`."""
        return predict_at(
            self.specification, self.sample, self.checked(params), exog, which, offset, **options
        )

    @property
    def parameter_table(self) -> pd.DataFrame:
        """Each parameter's effect, term, column, category and node."""
        rows = [
            (p.effect, ":".join(p.term) or None, p.column, p.category, p.node)
            for p in self.specification.parameters
        ]
        return pd.DataFrame(
            rows,
            self.specification.names,
            ["effect", "term", "column", "category", "node"],
            dtype=object,
        )

    @property
    def categories(self) -> list[Any]:
        """The response's categories, in order."""
        return list(self.specification.response.categories)

    @property
    def endog(self) -> Array:
        """Each observation's position in `categories`."""
        return self.sample.in_memory("endog").codes.copy()

    @cached_property
    def data(self) -> SimpleNamespace:
        """The names, where statsmodels' own tools look for them."""
        names = self.specification.names
        return SimpleNamespace(
            ynames=self.specification.response.name,
            xnames=names,
            param_names=names,
            cov_names=names,
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.specification}>"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Saved.of(self.kind, self.state(True), None).__reduce_ex__(protocol)
