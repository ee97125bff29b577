"""Whether a model is within the size limits."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from catglm import limits
from catglm.data.sample import Sample
from catglm.messages import FitError

if TYPE_CHECKING:
    from catglm.models.single.specification import SingleSpecification


def refuse_excess(model: SingleSpecification, sample: Sample, penalized: bool) -> None:
    """Raise a FitError that names the limit, if the model is past one."""
    if excess := _excess(model, sample, penalized):
        term, width = Counter(r.term for r in model.active).most_common(1)[0]
        raise FitError(
            f"The model {excess} Its widest term is {':'.join(term)}, with {width:,} columns."
            " Is an ID column used as a factor, or a continuous response with local terms?"
        )


def _excess(model: SingleSpecification, sample: Sample, penalized: bool) -> str | None:
    predictor = model.likelihood.predictor
    cheap = predictor.n_equations * _check_categories(model, sample)
    dense = predictor.size - cheap
    most = limits.PENALIZED_PARAMETERS if penalized else limits.PARAMETERS
    if dense > most:
        lifted = "" if penalized else " without penalty='ridge' or 'lasso'"
        return f"has {predictor.size:,} parameters, and the limit is {most:,}{lifted}."
    if cheap * dense > limits.BORDER_CELLS:
        return (
            f"has {cheap:,} intercepts and {dense:,} slopes, whose product may be at most"
            f" {limits.BORDER_CELLS:,}. Round the response."
        )
    given = sum(factor.width or 1 for factor in model.encoder.factors.values())
    added = (model.storage.n_stored - given) * sample.rows_at_once
    if added > limits.DESIGN_CELLS:
        return (
            f"would store {added:,} numbers beyond the data's own, and the limit is"
            f" {limits.DESIGN_CELLS:,}. Pass a Dask DataFrame, which is encoded in parts."
        )
    return None


def _check_categories(model: SingleSpecification, sample: Sample) -> bool:
    """Refuse too many categories, and tell whether the intercepts' information is banded."""
    predictor = model.likelihood.predictor
    count = len(model.response.categories)
    quadratic = not (predictor.parallel and model.ratio.concave)
    banded = not quadratic and predictor.constraint is None
    if quadratic:
        most = limits.CATEGORIES_QUADRATIC
    else:
        most = limits.CATEGORIES if banded and model.ratio.paired else limits.CATEGORIES_LINEAR
    size = max(sample.totals.n_observations, sample.nobs)
    if count > most or (
        count > max(50, size / 2) and not (predictor.parallel and model.ratio.ordinal)
    ):
        raise FitError(
            f"The response {model.response.name} has {count:,} categories in {size:,.0f} "
            f"observations. This ratio and design allow {most:,}, with a few observations in "
            "each. Is it continuous, or an ID? Group it, or use ratio='cumulative' with "
            "global terms only."
        )
    return banded
