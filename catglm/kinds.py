"""The one table of the kinds of model, and the two ways into it: a call and a saved state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from catglm.formula.new_data import labelled_columns
from catglm.formula.partitions import open_scope
from catglm.formula.scope import Scope, caller_names
from catglm.models.choice.mixed.model import MixedLogitModel
from catglm.models.choice.model import ChoiceModel
from catglm.models.choice.nested.model import NestedModel
from catglm.models.mixed.model import MixedModel
from catglm.models.single.arrays import build_from_arrays
from catglm.models.single.model import SingleModel
from catglm.models.tree.model import TreeModel
from catglm.results.model import Model, Recipe
from catglm.results.request import DataOptions, ModelOptions, Request, option_names, sort_options
from catglm.saving.file import Saved
from catglm.saving.values import State


class CatGLM(SingleModel):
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

    def __init__(
        self, endog: Any, exog: Any = None, *, local: Any = (), stereotype: Any = (), **options: Any
    ) -> None:
        own, data = sort_options(options, option_names(ModelOptions), option_names(DataOptions))
        effects = {"local": local, "stereotype": stereotype}

        def from_arrays(scope: Scope, data_options: DataOptions) -> CatGLM:
            return self.pending_on(
                *build_from_arrays(endog, effects, scope, data_options, ModelOptions(**own))
            )

        scope = Scope(None if exog is None else labelled_columns(exog))
        self.adopt(Recipe(from_arrays, scope, DataOptions(**data)).make())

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
        return read_model(formula, scope, options)


# A request goes to the first kind that suits it.
KINDS = (NestedModel, MixedLogitModel, ChoiceModel, TreeModel, MixedModel, CatGLM)
# What `catglm` takes for some kinds only.
EXTRA_KEYWORDS = (*TreeModel.keywords, "quadrature")


def read_model(
    formula: str,
    scope: Scope,
    keywords: Mapping[str, Any],
    clusters: Mapping[str, Any] | None = None,
    extras: Sequence[str] = EXTRA_KEYWORDS,
) -> Model:
    """Read the model that `keywords` describe. `extras` are those that only some kinds take."""
    own, data, extra = sort_options(
        keywords, option_names(ModelOptions), option_names(DataOptions), extras
    )
    request = Request(formula, ModelOptions(**own), extra, KINDS)
    options = DataOptions(**data, clusters=clusters or {})
    return Recipe(partial(request.kind.read, request), scope, options).make()


def restore(state: State) -> Any:
    """Rebuild a model or a fit from its plain state. Saved files and pickles call this.

    Parameters
    ----------
    state : dict

    Returns
    -------
    CatGLMResults or CatGLM
    """
    name, model_state, fit_state = Saved(state).unpack()
    kinds = {kind.kind: kind for kind in KINDS}
    model = kinds[name].restore(model_state, kinds)
    return model if fit_state is None else model.restore_fit(fit_state).results()


# Pickles must name it by its public path.
restore.__module__ = "catglm"
