"""The printed summary of a fit, and the call that reproduces it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from catglm.inference import wald
from catglm.inference.protocol import likelihood_obstacle
from catglm.inference.report import Report, Section, estimate_header, estimate_rows, pvalue_text
from catglm.model import description
from catglm.model.findings import findings

_GROUPS = {
    "intercept": "Intercepts",
    "global": "Global effects",
    "local": "Local effects",
    "stereotype": "Stereotype effects",
    "phi": "Stereotype scores",
    "scale": "Scale effects (log)",
    "shape": "Shape of the cdf",
}
_MOST_INTERCEPTS = 30


def _model_facts(fit: Any) -> list[list[str]]:
    specification = fit.specification
    model = description.triplet(specification)
    if name := description.classical_name(specification):
        model += f": {name}"
    if (thresholds := specification.likelihood.predictor.thresholds) != "flexible":
        model += f", with {thresholds} thresholds"
    return [
        ["Model", model],
        ["Categories", description.category_order(specification)],
        ["Equation", description.equation(specification)],
    ]


def _row_facts(fit: Any) -> list[list[str]]:
    provenance = fit.sample.provenance
    text = f"{fit.sample.totals.n_rows:,} used, {provenance.n_missing:,} dropped for missing values"
    if provenance.n_zero_weight:
        text += f", {provenance.n_zero_weight:,} for zero weight"
    weights = {"frequency": f"; {fit.nobs:,.10g} observations", "sampling": "; sampling weights"}
    return [[fit.specification.unit, text + weights.get(provenance.weighting, "")]]


def _null_test(fit: Any) -> list[list[str]]:
    if not fit.df_model:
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
        kind, statistic, df = "LR", fit.llr, fit.df_model
    pvalue = pvalue_text(wald.joint_pvalue(fit, statistic, df))
    test = f"chi2 {statistic:.3f} on {df} df"
    if wald.is_hotelling(fit, df):
        test = f"Hotelling's T2 {statistic:.3f} on {df} and {fit.covariance.df:,} df"
    return [[f"{kind} test vs null", f"{test}, p-value {pvalue}"]]


def _fit_facts(fit: Any) -> list[list[str]]:
    estimate = fit.estimate
    facts = [
        [
            "Log-likelihood",
            f"{fit.llf:.6f} with {len(estimate.params):,} parameters (null {fit.llnull:.6f})",
        ]
    ]
    if fit.has_criteria:
        facts.append(
            [
                "Criteria",
                f"AIC {fit.aic:.3f}, BIC {fit.bic:.3f}, pseudo R-squared {abs(fit.prsquared):.4f}",
            ]
        )
    errors = {
        "nonrobust": f"{estimate.information} information",
        "HC0": "sandwich (HC0)",
        "cluster": f"sandwich, clustered, on {fit.covariance.df:,} df (clusters less strata)",
    }
    status = "no: separated" if fit.diverging else "no"
    if fit.converged:
        status = f"yes, in {estimate.iterations} iterations"
    return [
        *facts,
        *_null_test(fit),
        ["Standard errors", errors[fit.cov_type]],
        ["Converged", status],
    ]


def _coefficients(fit: Any, alpha: float) -> list[list[str]]:
    table = fit.summary_frame(alpha)
    effects = np.array([p.effect for p in fit.specification.parameters])
    table.loc[fit.estimate.at_limit, "estimate"] = np.inf
    rows = [estimate_header(alpha)]
    for effect, heading in _GROUPS.items():
        part = table[effects == effect]
        if effect == "intercept" and len(part) > _MOST_INTERCEPTS:
            heading = f"{heading} (the first and last 3 of {len(part):,}; see summary_frame())"
            part = part.iloc[[0, 1, 2, -3, -2, -1]]
        rows += [[heading], *estimate_rows(part)] if len(part) else []
    if (
        0 < fit.likelihood.predictor.n_equations <= _MOST_INTERCEPTS
        and fit.likelihood.predictor.constraint is not None
    ):
        rows += [["Implied intercepts"], *estimate_rows(fit.intercepts(alpha))]
    return rows


def _component_notes(fit: Any, alpha: float) -> list[list[str]]:
    notes = [description.meaning(fit.specification)] if fit.specification.active else []
    if fit.likelihood.predictor.n_shape and not fit.estimate.at_limit.any():
        df, lower, upper = fit.student_df(alpha)
        interval = f"{100 * (1 - alpha):g}% interval {lower:.3g} to {upper:.3g}"
        notes.append(f"Student's df is {df:.3g} ({interval}).")
    return [[note] for note in notes + fit.specification.remarks()]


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
    single = fit.components.get(None)
    name = fit.specification.response.name
    facts = [
        ["Response", name],
        *(_model_facts(single) if single else []),
        *_row_facts(fit),
        *_fit_facts(fit),
    ]
    sections = [
        Section("facts", facts),
        Section("drawing", [[line] for line in fit.specification.drawing()]),
    ]
    for node, part in fit.components.items():
        if node is not None:
            size = ["Fit", f"llf {part.llf:.6f} on {part.nobs:,.10g} observations"]
            sections.append(Section("facts", [*_model_facts(part), size], f"Node {node}"))
        sections += [
            Section("table", _coefficients(part, alpha)),
            Section("notes", _component_notes(part, alpha)),
        ]
    notes = [[finding.text] for finding in findings(fit)]
    sections.append(Section("notes", notes, "Notes"))
    return Report(title or f"Categorical regression of {name}", sections)


def summary2(fit: Any, alpha: float = 0.05, title: str | None = None) -> Report:
    """Return `summary`, with its `tables` as two DataFrames: the facts and the estimates."""
    report = summary(fit, alpha, title)
    header = ["Coef.", "Std.Err.", "z", "P>|z|", *estimate_header(alpha)[-2:]]
    return Report(
        report.title,
        report.sections,
        [pd.DataFrame(report.sections[0].rows), fit.summary_frame(alpha).set_axis(header, axis=1)],
    )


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
    defaults = {
        "information": "observed",
        "penalty": None,
        "cov_type": "HC0" if gatherer.weighting == "sampling" else "nonrobust",
    }
    arguments |= {
        name: value
        for name, default in defaults.items()
        if (value := getattr(fit.options, name) or default) != default
    }
    if fit.cov_type == "cluster":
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
