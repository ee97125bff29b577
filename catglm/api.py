"""The verbs that fit a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from catglm.formula.partitions import open_scope
from catglm.formula.scope import Scope, caller_names
from catglm.inference.options import FIT_KEYWORDS
from catglm.inference.variance.table import design_columns
from catglm.kinds import EXTRA_KEYWORDS, read_model
from catglm.models.choice.reading import CHOICE_KEYWORDS
from catglm.results.request import DataOptions, ModelOptions, option_names, sort_options
from catglm.results.results import CatGLMResults


def catglm(
    formula: str,
    data: Any = None,
    *,
    ratio: str | None = None,
    cdf: Any = "logistic",
    design: str | None = None,
    categories: Any = None,
    reference: Any = None,
    sign: str = "plus",
    scale: str | None = None,
    thresholds: str = "flexible",
    freq_weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
    tree: Any = None,
    nodes: dict[str, dict[str, Any]] | None = None,
    quadrature: int | None = None,
    eval_env: Any = 0,
    **fit_options: Any,
) -> CatGLMResults:
    """Fit a regression model for a categorical response: r_j(pi) = F(eta_j).

    Parameters
    ----------
    formula : str
        A patsy formula, whose terms may be wrapped in ``global()`` (one coefficient), ``local()``
        (one in each equation) or ``stereotype()``. Several columns on the left are counts.
    data : DataFrame, dict, or a polars, Arrow or Dask frame, optional
        Names that it lacks come from the caller's variables.
    ratio : {"reference", "adjacent", "sequential", "cumulative"}, optional
        By default cumulative for an ordered Categorical, and reference for other labels. Numbers
        and counts must say.
    cdf : str or frozen scipy.stats distribution
        "logistic", "normal", "laplace", "cauchy", "gumbel_min", "gumbel_max", "student(3)",
        "student" (df estimated), or "logit", "probit", "cauchit", "cloglog", "loglog".
    design : {"global", "local"}, optional
        The effect of terms with no wrapper: by default local for the reference ratio, else global.
    categories : list, optional
        The response's categories, in order. An ordinal ratio on text needs it.
    reference : label, optional
        The reference category; by default the last.
    sign : {"plus", "minus"}
        F(alpha + x'b) as in VGAM, or F(alpha - x'b) as in clm, polr, Stata and OrderedModel.
    scale : str, optional
        Terms for the log scale, which divides eta.
    thresholds : {"flexible", "equidistant", "symmetric"}
    freq_weights, sampling_weights, offset : str or vector, optional
        How many observations a row stands for; or its inverse probability of selection. The offset
        is added to x'b.
    missing : {"drop", "raise"}
    tree : str or Tree, optional
        A partition tree such as ``"(a, inner(b, c), d)"``, which gets a model at each node.
    nodes : dict, optional
        For a node's name, the `formula` and options that replace those of this call.
    quadrature : int, optional
        For random terms such as ``(1 | g)``: 1 is Laplace's approximation, and k is adaptive
        Gauss-Hermite quadrature with k points. By default points are added until the fit settles.
    eval_env : int or mapping
        How many calls up the stack to look for variables, or the variables themselves.
    **fit_options
        information : {"observed", "expected"}
            Which information the covariance inverts.
        cov_type : {"nonrobust", "HC0", "cluster", "replicate"}
            By default nonrobust, or HC0 under sampling weights.
        cov_kwds : dict
            For "cluster": "groups", and optionally "strata" and "fpc", as column names or
            vectors, and "lonely_psu". For "replicate": "weights", "scale" or "method" (with "rho"
            for Fay's), and "df".
        penalty : {"lasso", "ridge", "elasticnet", "group_lasso", "parallel", "jeffreys"}
            All but the last shrink the slopes. Jeffreys' prior gives finite estimates under
            separation; for logit models it is Firth's method.
        alpha, l1_ratio, standardize, unpenalized
            A shrinkage penalty's strength, the lasso's share of it, whether it applies to columns
            of unit variance (the default), and the terms that it leaves alone.
        cv, alpha_rule, seed
            Without `alpha`: the number of folds (5), "min" or "1se", and the folds' seed.
        method : {"auto", "fisher", "newton"}
            Auto takes observed-information steps where they are safe, and scoring steps elsewhere.
        start_params, maxiter, tol
            `tol` bounds the Newton decrement, twice the gain that a further step promises.

    Returns
    -------
    CatGLMResults

    Examples
    --------
    >>> from catglm import catglm, datasets
    >>> fit = catglm("pain ~ global(length) + local(lordosis)", datasets.load_back_pain(),
    ...              ratio="adjacent", cdf="gumbel_min")
    >>> round(fit.llf, 6)
    -160.369912
    """
    keywords = {
        "ratio": ratio,
        "cdf": cdf,
        "design": design,
        "categories": categories,
        "reference": reference,
        "sign": sign,
        "scale": scale,
        "thresholds": thresholds,
        "freq_weights": freq_weights,
        "sampling_weights": sampling_weights,
        "offset": offset,
        "missing": missing,
        "tree": tree,
        "nodes": nodes,
        "quadrature": quadrature,
    }
    scope = open_scope(data, caller_names(eval_env))
    return _fit(formula, scope, keywords | fit_options, EXTRA_KEYWORDS)


def choice_glm(
    formula: str,
    data: Any,
    *,
    case: str | Sequence[str],
    alternative: str | None = None,
    ranked: bool = False,
    counts: bool | None = None,
    nests: Mapping[str, Sequence[Any]] | None = None,
    shared_nest: bool = False,
    random: Mapping[str, str] | None = None,
    correlated: bool = False,
    panel: str | None = None,
    draws: int | None = None,
    eval_env: Any = 0,
    **options: Any,
) -> CatGLMResults:
    """Fit a model of choice to long data: a conditional, nested or mixed logit.

    Parameters
    ----------
    formula : str
        The left side marks the chosen row, names the chosen alternative, or holds counts or ranks.
        A column that varies within a case is an attribute, and without a wrapper is global. One
        that is constant within a case is local. ``0 +`` removes the alternatives' constants.
    data : DataFrame
        A row for each case and available alternative, in any order. A case with a missing value
        is dropped whole.
    case : str or list of str
        The columns that identify a case.
    alternative : str, optional
        The column that names the alternative; by default a row's place in its case.
    ranked : bool
        The response holds ranks: 1 is the best, and an unranked alternative is missing or 0.
    counts : bool, optional
        The response holds how many chose each row. Whole numbers that cannot be ranks need no flag.
    nests : dict, optional
        The alternatives in each nest of a nested logit. Any other stands alone.
    shared_nest : bool
        Give all the nests one coefficient.
    random : dict, optional
        For a mixed logit, the distribution of each term or coefficient that varies: "normal",
        "lognormal", or "-lognormal" for one that is always negative.
    correlated : bool
        Let the random coefficients be correlated.
    panel : str, optional
        The column of the person, who keeps the same coefficients in every case.
    draws : int, optional
        Quasi-random draws for each person, from the option `seed`. By default, enough to make the
        simulation error a small part of a standard error.
    eval_env, **options
        As for `catglm`, except `ratio`, `thresholds`, `tree` and `nodes`. Weights and clusters
        must be constant within a case. With a `cdf` other than the logistic, this is not a
        random-utility model.

    Returns
    -------
    CatGLMResults
        Its predictions have a row for each case, and a column for each alternative. It also has
        `elasticities`, `shares`, `consumer_surplus`, `willingness_to_pay` and `hausman_mcfadden`.
    """
    keywords = {
        "case": case,
        "alternative": alternative,
        "ranked": ranked,
        "counts": counts,
        "nests": nests,
        "shared_nest": shared_nest,
        "random": random,
        "correlated": correlated,
        "panel": panel,
        "draws": draws,
    }
    scope = open_scope(data, caller_names(eval_env))
    return _fit(formula, scope, keywords | options, CHOICE_KEYWORDS)


def _fit(
    formula: str, scope: Scope, keywords: dict[str, Any], extras: tuple[str, ...]
) -> CatGLMResults:
    for_model, for_fit = sort_options(
        keywords,
        (*option_names(ModelOptions), *option_names(DataOptions), *extras),
        ("start_params", "disp", *FIT_KEYWORDS),
    )
    clusters = design_columns(for_fit.get("cov_type"), for_fit.get("cov_kwds"))
    return read_model(formula, scope, for_model, clusters, extras).fit_as_read(**for_fit)
