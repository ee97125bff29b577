"""The printed summary of a fit, and the call that reproduces it."""

from __future__ import annotations

from typing import Any

import numpy as np

from catglm.inference.hypotheses import wald
from catglm.inference.hypotheses.intervals import summary_frame
from catglm.inference.options import FitOptions
from catglm.inference.protocol import has_criteria, likelihood_obstacle
from catglm.inference.report import EscapedFrame, Report, Section, estimate_header, pvalue_text


def _row_facts(fit: Any) -> list[list[str]]:
    provenance = fit.sample.provenance
    text = f"{fit.sample.totals.n_rows:,} used, {provenance.n_missing:,} dropped for missing values"
    if provenance.n_zero_weight:
        text += f", {provenance.n_zero_weight:,} for zero weight"
    weights = {
        "frequency": f"; {fit.sample.nobs:,.10g} observations",
        "sampling": "; sampling weights",
    }
    return [[fit.specification.unit, text + weights.get(provenance.weighting, "")]]


def _null_test(fit: Any) -> list[list[str]]:
    results = fit.results()
    if not results.df_model:
        return []
    if likelihood_obstacle(fit):
        slopes = [i for i, parameter in enumerate(fit.specification.parameters) if parameter.term]
        hypothesis = wald.selector(fit, slopes)
        statistic, df = wald.quadratic_form(
            hypothesis @ fit.estimate.params, wald.combination_root(fit, hypothesis)
        )
        if df < len(slopes) or np.isnan(statistic) or not slopes:
            return []
        kind = "Wald"
    else:
        kind, statistic, df = "LR", results.llr, results.df_model
    pvalue = pvalue_text(wald.joint_pvalue(fit, statistic, df))
    test = f"chi2 {statistic:.3f} on {df} df"
    if wald.is_hotelling(fit, df):
        test = f"Hotelling's T2 {statistic:.3f} on {df} and {fit.covariance.df:,} df"
    return [[f"{kind} test vs null", f"{test}, p-value {pvalue}"]]


def _fit_facts(fit: Any) -> list[list[str]]:
    estimate, results = fit.estimate, fit.results()
    facts = [
        [
            "Log-likelihood",
            f"{results.llf:.6f} with {len(estimate.params):,} parameters"
            f" (null {results.llnull:.6f})",
        ]
    ]
    if has_criteria(fit):
        facts.append(
            [
                "Criteria",
                f"AIC {results.aic:.3f}, BIC {results.bic:.3f},"
                f" pseudo R-squared {abs(results.prsquared):.4f}",
            ]
        )
    status = "no: separated" if results.diverging else "no"
    if results.converged:
        status = f"yes, in {estimate.iterations} iterations"
    return [
        *facts,
        *_null_test(fit),
        ["Standard errors", fit.options.variance.describe(estimate, fit.covariance)],
        ["Converged", status],
    ]


def summary(fit: Any, alpha: float = 0.05, title: str | None = None) -> Report:
    """Describe the model, the fit and the estimates.

    Parameters
    ----------
    alpha : float
        One minus the coverage of the intervals.
    title : str, optional

    Returns
    -------
    Report
        It prints as text, displays as HTML, and has `as_latex()`, `as_csv()` and `tables`.
    """
    name = fit.specification.response.name
    facts = [["Response", name], *fit.facts(), *_row_facts(fit), *_fit_facts(fit)]
    notes = [[finding.text] for finding in fit.findings()]
    sections = [Section("facts", facts), *fit.sections(alpha), Section("notes", notes, "Notes")]
    return Report(title or f"Categorical regression of {name}", sections)


def summary2(fit: Any, alpha: float = 0.05, title: str | None = None) -> Report:
    """Return `summary`, with its `tables` as two DataFrames: the facts and the estimates."""
    report = summary(fit, alpha, title)
    header = ["Coef.", "Std.Err.", "z", "P>|z|", *estimate_header(alpha)[-2:]]
    estimates = summary_frame(fit, alpha).set_axis(header, axis=1)
    report.tables = [EscapedFrame(report.sections[0].rows), EscapedFrame(estimates)]
    return report


def call(fit: Any) -> str:
    """Return the call that gives this fit, on a DataFrame named `data`."""
    specification, gatherer = fit.specification, fit.specification.gatherer
    arguments, data = specification.arguments(), "data"
    if gatherer.categories is not None:
        arguments["categories"] = [
            c.item() if isinstance(c, np.generic) else c for c in gatherer.categories
        ]
    if gatherer.weights:
        arguments["freq_weights" if gatherer.weighting == "frequency" else "sampling_weights"] = (
            gatherer.weights
        )
    defaults = FitOptions.read({}, fit.sample.provenance).keywords()
    arguments |= {
        name: value
        for name, value in fit.options.keywords().items()
        if name not in ("method", "maxiter", "tol") and value != defaults.get(name)
    }
    if fit.options.variance.clustered:
        arguments["cov_kwds"] = {"groups": gatherer.groups or "(groups)"} | (
            {"strata": gatherer.strata} if gatherer.strata else {}
        )
    # A search drops the rows that any candidate lacks, which this formula alone might keep.
    unused = [
        name
        for name in specification.encoder.all_variables()
        if name not in specification.variables.values()
    ]
    if unused and fit.sample.provenance.n_missing:
        data = f"data.dropna(subset={unused!r})"
    text = ", ".join(
        [
            repr(arguments.pop("formula")),
            data,
            *(f"{name}={value!r}" for name, value in arguments.items()),
        ]
    )
    for vector in ("freq_weights", "sampling_weights", "offset", "groups", "strata"):
        text = text.replace(f"'({vector})'", vector)
    return f"{specification.verb}({text})"
