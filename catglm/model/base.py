"""The statsmodels interface that every kind of model shares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModel

from catglm.core import Array
from catglm.core.rows import block_slices
from catglm.core.starts import Restart
from catglm.core.threads import map_blocks
from catglm.formula.new_data import NewRows
from catglm.formula.sample import GROUPS, STRATA, Sample
from catglm.formula.scope import Scope, is_vector
from catglm.inference.prediction import refuse_lone_offset
from catglm.inference.protocol import FitOptions
from catglm.messages import check_choice
from catglm.model import saving
from catglm.model.building import DataOptions, option_names, sort_options
from catglm.model.structure import BaseStructure

FIT_KEYWORDS = ("start_params", *option_names(FitOptions), "cov_kwds", "disp")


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


def cluster_options(cov_type: str | None, cov_kwds: Mapping[str, Any] | None) -> dict[str, Any]:
    """Check `cov_kwds`, and return the groups and strata that it gives."""
    clusters = {name: value for name, value in (cov_kwds or {}).items() if value is not None}
    for name in clusters:
        check_choice("key of cov_kwds", name, ("groups", "strata"))
    if clusters and cov_type != "cluster":
        raise ValueError("cov_kwds gives groups or strata, which need cov_type='cluster'.")
    if clusters and "groups" not in clusters:
        raise ValueError(
            "Strata need groups too. If each row was sampled alone, pass groups=range(len(data))."
        )
    return clusters


class CategoricalModel(LikelihoodModel):
    """A structure and its sample. Subclasses say how to solve it.

    Attributes
    ----------
    specification
        The model without its rows.
    sample
        The rows.
    """

    kind: str
    k_constant = 1
    recipe: Recipe | None = None
    specification: Any
    sample: Sample

    @classmethod
    def of(cls, specification: BaseStructure, sample: Sample) -> Self:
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
        own, extra = sort_options(options, option_names(FitOptions), ("cov_kwds", "disp"))
        settings = FitOptions(**own)
        clusters = cluster_options(settings.cov_type, extra.get("cov_kwds"))
        model = self._with_clusters(clusters) if clusters else self
        settings = settings.settled(model.sample.provenance)
        results = model.solve(
            settings, None if start_params is None else model.checked(start_params, "start_params")
        )
        results.announce()
        if extra.get("disp"):
            print(
                f"llf {results.llf:.6f} after {results.estimate.iterations} iterations; converged:"
                f" {results.converged}"
            )
        return results

    def _with_clusters(self, clusters: dict[str, Any]) -> Self:
        recipe = self.recipe
        if recipe is not None and all(
            isinstance(v, str) or (is_vector(v) and len(v) == recipe.scope.n_rows)
            for v in clusters.values()
        ):
            scope = recipe.scope.replay()
            for key in map(recipe.scope.key_of, recipe.options.clusters.items()):
                scope.vectors.pop(key, None)
            return recipe._replace(
                scope=scope, options=replace(recipe.options, clusters=clusters)
            ).make()
        rows = self.sample.in_memory("Adding clusters")
        sampled = rows.provenance.weighting == "sampling"
        if "strata" in clusters and sampled and rows.provenance.n_zero_weight:
            raise ValueError(
                "This fit no longer holds its rows of weight 0, whose clusters count within "
                "strata. Pass cov_kwds to catglm() itself."
            )
        columns = {n: c for n, c in rows.table.columns.items() if n not in (GROUPS, STRATA)}
        columns |= {f"({name})": rows.column(name, value) for name, value in clusters.items()}
        provenance = replace(rows.provenance, clustered=True)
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
        on_block = partial(function, self.checked(params))
        parts = map_blocks(
            lambda at: on_block(rows.table.take(at), rows.codes[at]),
            block_slices(len(rows), len(params)),
        )
        values = np.concatenate(list(parts), axis=-1) * rows.unit_weights()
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
        scores: Any = None,
        offset: Any = None,
    ) -> Any:
        """Predict at any parameters. See `CatGLMResults.predict`."""
        structure = self.specification
        predict = partial(structure.predict, self.checked(params), which, scores)
        if exog is not None:
            return structure.open(exog, offset).apply(lambda scope: predict(structure.read(scope)))
        refuse_lone_offset(offset)
        return self.sample.apply(
            lambda part: predict(NewRows((rows := part.by_row()).table, rows.index))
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

    def __reduce__(self) -> tuple[Any, ...]:
        return saving.restore, (saving.state_of(self),)
