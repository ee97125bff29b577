"""Rank a grid of models, or fits that already exist."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Mapping
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from catglm.formula.partitions import open_scope
from catglm.formula.scope import caller_names
from catglm.inference.diagnostics.accuracy import total_log_score
from catglm.inference.hypotheses.likelihood_ratio import check_same_rows
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import fit_of, has_criteria
from catglm.inference.specification import Outline
from catglm.inference.variance.estimators import ModelBased
from catglm.messages import FitError, as_list, check_choice, check_count
from catglm.models.single.folds import Folds
from catglm.selection.candidates import Candidate, Search, as_choices, merged, status_of

_CRITERIA = ("aic", "bic", "cv")


class Comparison(pd.DataFrame):
    """A ranked table of models.

    Attributes
    ----------
    fits : dict
        Each row's fit by its label, or None if it failed.
    criterion : str
        The column that ranks the rows.
    """

    _metadata: ClassVar[list[str]] = ["fits", "criterion"]

    @property
    def _constructor(self) -> type[Comparison]:
        return Comparison

    @property
    def best(self) -> Any:
        """The fit with the least `delta`. Its summary says that it was selected."""
        if self["delta"].isna().all():
            raise ValueError(
                "No candidate has a proper maximum. See the status column, and simplify the"
                " formula."
            )
        fit = self.fits[self["delta"].round(8).idxmin()]
        fit_of(fit).search_path = pd.DataFrame(self)
        return fit


def _cross_validate(fit: Any, folds: Folds) -> float:
    """Return the mean of -log p on held-out rows; infinite if the model fails on some fold."""
    loglikes = []
    for training, testing in folds.split(fit.sample.in_memory("Cross-validation")):
        try:
            trained = fit.refit(sample=training, variance=ModelBased())
        except FitError:
            return math.inf
        loglikes.append(-total_log_score(trained, testing))
    return folds.score(np.array(loglikes))[0]


def _folds(fits: list[Any], count: int, seed: Any) -> Folds:
    # If any fit says that the rows are clustered, they are so for all.
    sample = max((fit.sample for fit in fits), key=lambda own: own.provenance.clustered)
    specifications = [fit.specification for fit in fits]
    return Folds.of(sample.in_memory("Cross-validation"), specifications, count, seed)


def _grid(
    search: Search, ratios: Any, cdfs: Any, designs: Any, progress: bool
) -> dict[str, tuple[Outline, Candidate]]:
    rows, found = merged(search.sample), {}
    designs = search.plan.options.design or ("global", "local") if designs is None else designs
    grid = list(
        itertools.product(
            search.ratios(ratios, search.sample.response.has_order),
            search.cdfs(cdfs),
            as_choices("designs", designs),
        )
    )
    previous: Any = None
    for ratio, cdf, design in progress_bar(grid, "compare", progress):
        specification = search.specify(ratio=ratio, cdf=cdf, design=design)
        description = specification.outline()
        if (label := ", ".join(description)) not in found:
            near = (
                previous
                if previous and previous.likelihood.cdf is cdf and specification.likelihood.concave
                else None
            )
            candidate = search.attempt(specification, rows, near)
            previous = candidate.fit
            found[label] = (
                description,
                candidate._replace(fit=previous and search.on_all_rows(previous)),
            )
    return found


def _existing(fits: Any) -> dict[str, tuple[Outline, Candidate]]:
    named = (
        dict(fits)
        if isinstance(fits, Mapping)
        else {f"model {i}": fit for i, fit in enumerate(as_list(fits), start=1)}
    )
    usage = "compare takes a formula with data, or a list or dict of catglm fits."
    if not named:
        raise ValueError(usage)
    named = {label: fit_of(results, usage) for label, results in named.items()}
    for first, second in itertools.pairwise(named.values()):
        check_same_rows(first, second)
    # Copies, so that marking the best as selected leaves the user's own fit alone.
    return {
        label: (fit.specification.outline(), Candidate(copy.copy(fit), status_of(fit), 0.0))
        for label, fit in named.items()
    }


def compare(
    formula: Any,
    data: Any = None,
    *,
    ratios: Any = None,
    cdfs: Any = None,
    designs: Any = None,
    criterion: str = "aic",
    folds: int = 5,
    seed: Any = 0,
    progress: bool = True,
    eval_env: Any = 0,
    **options: Any,
) -> Comparison:
    """Fit every combination of ratio, cdf and design to the same rows, and rank them.

    Parameters
    ----------
    formula : str, or a list or dict of fits
        Fits that already exist must use the same rows.
    data, eval_env, **options
        As for `catglm`.
    ratios, cdfs, designs : list, optional
        By default the ratios that suit the response, the six cdfs without a shape, and global
        and local. A design applies to the terms that have no wrapper.
    criterion : {"aic", "bic", "cv"}
        "cv" is the cross-validated log score, the mean of -log p. Clusters stay in one fold.
    folds : int
    seed : int or numpy.random.Generator
    progress : bool
        Show a progress bar if this takes a while.

    Returns
    -------
    DataFrame
        `llf`, `n_params`, `aic`, `bic`, any `cv`, `delta` from the best, and `status`. Separated,
        unconverged and failed models come last. `.fits[label]` and `.best` give the fits.
    """
    check_choice("criterion", criterion, _CRITERIA)
    check_count("folds", folds, 2)
    if isinstance(formula, str):
        scope = open_scope(data, caller_names(eval_env))
        cdfs = options.get("cdf") if cdfs is None else cdfs
        found = _grid(
            Search.open("compare", formula, scope, criterion, options, _CRITERIA),
            ratios,
            cdfs,
            designs,
            progress,
        )
    elif options or any(value is not None for value in (data, ratios, cdfs, designs)):
        raise ValueError(
            "Fits that already exist go in one list or dict, with no data or model options."
        )
    else:
        found = _existing(formula)
    fits = [candidate.fit for _, candidate in found.values() if candidate.fit is not None]
    records, division = {}, _folds(fits, folds, seed) if criterion == "cv" and fits else None
    for label, (description, (fit, status, _)) in progress_bar(found.items(), "compare", progress):
        record = records[label] = {
            **description._asdict(),
            **dict.fromkeys(["llf", "n_params", "aic", "bic", criterion], math.nan),
            "status": status,
        }
        if fit is None:
            continue
        # Likelihoods are comparable only if their integrals are approximated alike.
        alike = reduce(lambda own, other: own.approximated_like(other), fits, fit)
        record |= {"llf": alike.estimate.loglike, "n_params": fit.effective_df}
        if criterion != "cv" or has_criteria(fit):
            record |= {"aic": alike.results().aic, "bic": alike.results().bic}
        if division and fit.estimate.converged:
            record["cv"] = _cross_validate(fit, division)
            record["status"] = (
                status
                if math.isfinite(record["cv"])
                else "failed: no probability for a held-out row"
            )
    table = pd.DataFrame.from_dict(records, orient="index").rename_axis("model")
    scores = table[criterion].where(table["status"].isin(["ok", "boundary"]))
    table.insert(len(table.columns) - 1, "delta", scores - scores.min())
    ranked = Comparison(table.iloc[np.argsort(scores.round(8).to_numpy(), kind="stable")])
    ranked.fits = {label: (fit := found[label][1].fit) and fit.results() for label in ranked.index}
    ranked.criterion = criterion
    return ranked
