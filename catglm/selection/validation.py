"""How well a model would predict new data, by Efron and Gong's bootstrap of the optimism."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.sample import Observations
from catglm.inference.diagnostics.accuracy import scores_of
from catglm.inference.diagnostics.cells import Evidence, each_block, nearest_categories
from catglm.inference.options import FitOptions
from catglm.inference.protocol import Fit, fit_of, require_maximum
from catglm.inference.variance.bootstrap import resampled
from catglm.kinds import CatGLM
from catglm.messages import check_count
from catglm.results.results import CatGLMResults

# A category that a resample lacks keeps a far smaller share of its weight than this.
_TRACE = 1e-3


def _has_one_predictor(fit: Fit) -> bool:
    """Tell whether the covariates act through one number, which a calibration slope can stretch."""
    specification = fit.specification
    if None not in fit.components or specification.other_columns or specification.verb != "catglm":
        return False
    effects = {parameter.effect for parameter in specification.parameters} - {"intercept"}
    if len(specification.response.categories) == 2:
        return bool(effects) and effects <= {"global", "local"}
    return effects == {"global"} and fit.components[None].likelihood.ratio.ordinal


def _calibration_slope(fit: Fit, rows: Observations) -> float:
    """Regress the responses on the fit's linear predictor, with new intercepts."""
    specification, part = fit.specification, fit.components[None]
    linear = specification.views()["linear"][1]

    def on_block(at: slice) -> Array:
        return linear(fit.estimate.params, rows.table.take(at))[0].copy()

    eta = np.concatenate(list(each_block(on_block, specification, len(rows))))
    if not np.ptp(eta):
        return np.nan
    ordered = part.equations == specification.response.categories
    model = CatGLM(
        rows.codes if ordered else -rows.codes,
        eta,
        ratio=part.likelihood.ratio.name,
        cdf=part.likelihood.cdf,
        thresholds=part.likelihood.predictor.thresholds,
        freq_weights=rows.weights,
    )
    return float(model.solve(FitOptions()).estimate.params[-1])


def _indexes(fit: Fit, rows: Observations, drawn: Array) -> pd.Series:
    """Score a fit on rows. `drawn` marks the categories that its own resample has."""
    response, coded = rows.response, rows
    if not drawn.all():
        present = replace(response, categories=tuple(compress(response.categories, drawn)))
        nearest = np.flatnonzero(drawn)[nearest_categories(present, response)]
        coded = replace(rows, codes=nearest[rows.codes], grouped=False)
    # Random effects are averaged out: the new data that matter come from new groups.
    evidence = Evidence(fit.specification.for_averages(), fit.estimate.params, coded)
    indexes = scores_of(evidence, rows.codes)
    if _has_one_predictor(fit):
        indexes["calibration_slope"] = _calibration_slope(fit, rows)
    ordinal = all(part.likelihood.ratio.ordinal for part in fit.components.values())
    return pd.Series(indexes) * (1.0 if ordinal or drawn.all() else np.nan)


def validate(
    fit: CatGLMResults, replications: int = 200, *, seed: Any = 0, progress: bool = True
) -> pd.DataFrame:
    """Correct the prediction scores for overfitting, by the bootstrap.

    The model is fitted to each resample, then scored on that resample and on the original rows.
    The mean difference is the optimism. Clusters and groups are resampled whole, and a penalty
    keeps its alpha.

    Parameters
    ----------
    fit : CatGLMResults
    replications : int
    seed : int or numpy.random.Generator
    progress : bool
        Show a progress bar if this takes a while.

    Returns
    -------
    DataFrame
        A row for each of `prediction_scores`, and `calibration_slope` if the model has one linear
        predictor. The columns are the `apparent` value, the means on the resamples (`training`)
        and on the original rows (`test`), `optimism`, `corrected`, and `n`, the resamples used.
    """
    inner = fit_of(fit, "validate takes a catglm fit.")
    check_count("replications", replications, 2)
    require_maximum(inner, "validate")
    if inner.search_path is not None:
        raise ValueError(
            "A search chose this model, and refitting it alone would miss the search's optimism."
            " Score it on data that the search did not see, with prediction_scores(new)."
        )
    if inner.options.variance.name == "replicate":
        raise ValueError(
            "validate draws bootstrap resamples, which replicate weights do not describe. Fit with"
            " the survey's clusters, or use compare(..., criterion='cv')."
        )
    rows = inner.sample.in_memory("validate")

    def statistic(results: CatGLMResults) -> pd.Series:
        own = fit_of(results)
        resample = own.sample.in_memory("validate")
        drawn = resample.totals.counts > _TRACE * rows.totals.counts
        training = _indexes(own, resample.take(np.flatnonzero(drawn[resample.codes])), drawn)
        return pd.concat([training, _indexes(own, rows, drawn)])

    apparent = _indexes(inner, rows, rows.totals.counts > 0)
    found = [v for v in resampled(inner, statistic, replications, seed, progress) if v is not None]
    if not found:
        raise ValueError(
            "No resample has finite estimates. The data are too sparse for this model; simplify it,"
            " or use a penalty."
        )
    pairs = np.reshape(found, (len(found), 2, -1)).swapaxes(0, 1)
    usable = np.isfinite(pairs).all(axis=0)
    training, test = (
        pd.DataFrame(part, None, apparent.index).where(usable).mean() for part in pairs
    )
    table = pd.DataFrame({"apparent": apparent, "training": training, "test": test})
    optimism = table["training"] - table["test"]
    return table.assign(optimism=optimism, corrected=table["apparent"] - optimism, n=usable.sum(0))
