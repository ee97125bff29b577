"""Standard errors, Wald intervals and Wald tests, from the covariance that the user chose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from scipy import linalg, special
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from catglm.core import Array
from catglm.inference.protocol import Fit, likelihood_obstacle
from catglm.inference.variance.estimators import withheld
from catglm.inference.variance.sandwich import square_root


def critical_value(alpha: float, df: Any = np.inf) -> Any:
    """Return the quantile of t for a two-sided interval. `df` is a number or an array."""
    if not 0 < alpha < 1:
        raise ValueError(
            f"alpha must lie between 0 and 1 (0.05 gives 95% intervals), not {alpha!r}."
        )
    return np.where(np.isinf(df), -special.ndtri(alpha / 2), -special.stdtrit(df, alpha / 2))[()]


def t_pvalue(statistic: Any, df: Any = np.inf) -> Any:
    """Return the two-sided p-value of t, which is normal on infinite df."""
    return 2 * special.stdtr(df, -np.abs(statistic))


def require_errors(fit: Fit, what: str) -> None:
    """Refuse `what` if a penalty has shrunk the estimates."""
    if withheld(fit).any():
        raise ValueError(
            f"{what} is not valid under this penalty, whose estimates are shrunk and selected. Fit"
            " the chosen terms without a penalty, to new data."
        )


def without_errors(fit: Fit) -> Array:
    """Mark the parameters that leave no standard error to any combination that holds them."""
    return fit.estimate.diverging | fit.estimate.at_limit | withheld(fit)


def estimate_table(
    estimates: Array, errors: Array, index: Any, alpha: float = 0.05, df: Any = np.inf
) -> pd.DataFrame:
    """Tabulate estimates with their ratios to the errors, p-values and Wald intervals.

    A last column holds `df`, a number or an array, if any is finite. NaN there removes the error.
    """
    errors = np.where(np.isnan(df), np.nan, errors)
    with np.errstate(all="ignore"):
        z = estimates / errors
        margin = critical_value(alpha, df) * errors
    columns = (estimates, errors, z, t_pvalue(z, df), estimates - margin, estimates + margin)
    table = pd.DataFrame(
        np.column_stack(columns), index, ["estimate", "se", "z", "pvalue", "lower", "upper"]
    )
    return table.assign(df=df) if np.isfinite(df).any() else table


def combination_df(fit: Fit, combinations: Array) -> Array:
    """Return the df of linear combinations (m, k); NaN where the variance gives no error."""
    return np.where(
        combinations[:, withheld(fit)].any(axis=1), np.nan, fit.covariance.df_of(combinations)
    )


def combination_root(fit: Fit, combinations: Array, cov_p: Any = None) -> Array:
    """Return a square root of the covariance of linear combinations; NaN where it has none."""
    if cov_p is not None:
        return combinations @ square_root(np.asarray(cov_p, float))
    lacking = combinations[:, without_errors(fit)].any(axis=1)
    if lacking.all():
        return np.full((len(combinations), 1), np.nan)
    root = fit.covariance.project(combinations)
    root = root if root.size else np.zeros((len(combinations), 1))
    if np.isfinite(fit.covariance.df):
        lacking |= np.isnan(fit.covariance.df_of(combinations))
    root[lacking] = np.nan
    return root


def quadratic_form(values: Array, root: Array) -> tuple[float, int]:
    """Return values' (root root')^- values, and the rank of that covariance."""
    if np.isnan(root).any():
        return np.nan, len(values)
    scale = np.maximum(np.linalg.norm(root, axis=1), 1e-300)
    vectors, singular, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
    kept = singular > 1e-10
    return float((((values / scale) @ vectors[:, kept] / singular[kept]) ** 2).sum()), int(
        kept.sum()
    )


def chi2_pvalue(statistic: float, df: float) -> float:
    """Return the upper tail of the chi-squared distribution; NaN without degrees of freedom."""
    return float(special.chdtrc(df, max(statistic, 0.0))) if df > 0 else np.nan


class JointTest(NamedTuple):
    """A statistic that is chi-squared on `df`, if the covariance in it is known exactly.

    Attributes
    ----------
    covariance_df : float
        The df of that covariance. If finite, the statistic is Hotelling's, a multiple of F.
    note : str
        Why there is no statistic, or why it is doubtful.
    """

    statistic: float
    df: int
    covariance_df: float = np.inf
    note: str = ""

    @property
    def df_denom(self) -> float:
        """The second df of F."""
        return max(self.covariance_df - self.df + 1, min(self.covariance_df, 1.0))

    @property
    def f(self) -> float:
        """The statistic on the scale of F."""
        return self.statistic / max(self.df, 1) / (1 + (self.df - 1) / self.df_denom)

    @property
    def pvalue(self) -> float:
        """The upper tail of chi-squared, or of F."""
        if np.isinf(self.covariance_df) or not self.df:
            return chi2_pvalue(self.statistic, self.df)
        return float(special.fdtrc(self.df, self.df_denom, self.f))

    def __str__(self) -> str:
        if np.isinf(self.covariance_df):
            return f"chi2 {self.statistic:.3f} on {self.df} df"
        return f"F {self.f:.3f} on {self.df} and {round(self.df_denom, 1):,.10g} df"


def quadratic_test(values: Array, root: Array, design_df: float) -> JointTest:
    """Test that independent values have mean 0, given a square root of their covariance."""
    statistic, rank = quadratic_form(values, root)
    if min(rank, design_df) < len(values):
        return JointTest(np.nan, len(values), note="too few clusters for this many coefficients")
    return JointTest(statistic, rank, design_df)


def joint_test(fit: Fit, values: Array, combinations: Array) -> JointTest:
    """Test that independent combinations (m, k) of the parameters, with these values, are 0."""
    if not len(values):
        return JointTest(0.0, 0)
    if combinations[:, fit.estimate.at_limit].any():
        return JointTest(np.nan, len(values), note="a parameter is at the end of its range")
    if combinations[:, without_errors(fit)].any():
        remedy = "" if likelihood_obstacle(fit) else "; use method='lr'"
        return JointTest(np.nan, len(values), note=f"separated fit{remedy}")
    root = combination_root(fit, combinations)
    if np.isnan(root).any():
        return JointTest(np.nan, len(values), note="one cluster alone decides a coefficient")
    test = quadratic_test(values, root, fit.covariance.df)
    return test if test.note else test._replace(covariance_df=fit.covariance.joint_df(combinations))


def null_test(fit: Fit) -> JointTest:
    """Return the Wald test that every term's coefficients are 0."""
    slopes = [i for i, parameter in enumerate(fit.specification.parameters) if parameter.term]
    return joint_test(fit, fit.estimate.params[slopes], selector(fit, slopes))


def selector(fit: Fit, positions: Sequence[int]) -> Array:
    """Return the rows of the identity that pick out these parameters."""
    rows = np.zeros((len(positions), len(fit.estimate.params)))
    rows[np.arange(len(positions)), positions] = 1.0
    return rows


def linear_constraint(fit: Fit, hypothesis: Any) -> tuple[Array, Array]:
    """Read a hypothesis in any form that `t_test` takes, as R and q in R b = q."""
    require_errors(fit, "A Wald test")
    # Straight to patsy: statsmodels' own route changes with its choice of formula engine.
    try:
        constraint = patsy.DesignInfo(fit.specification.names).linear_constraint(hypothesis)
    except patsy.PatsyError as error:
        error.message += f". The parameters are named {', '.join(fit.specification.names[:30])}"
        raise
    return constraint.coefs, constraint.constants[:, 0]


def t_test(
    fit: Fit, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
) -> ContrastResults:
    """Test each of some linear hypotheses.

    Parameters
    ----------
    r_matrix : str, array or tuple
        Hypotheses such as ``"x[mild] = x[severe], z = 0"``, a matrix R, or (R, q).
    cov_p : array, optional
        A covariance to use in place of the fit's.
    use_t : bool, optional
        Refer to Student's t on the residual df. Clusters and surveys always use t, on their own df.

    Returns
    -------
    statsmodels.stats.contrast.ContrastResults
    """
    combinations, constants = linear_constraint(fit, r_matrix)
    effect = combinations @ fit.estimate.params
    errors = np.linalg.norm(combination_root(fit, combinations, cov_p), axis=1)
    statistic = estimate_table(effect - constants, errors, None)["z"].to_numpy()
    df: Any = _residual_df(fit)
    if cov_p is None and np.isfinite(fit.covariance.df):
        use_t, df = True, combination_df(fit, combinations).squeeze()[()]
    if use_t:
        return ContrastResults(effect=effect, t=statistic, sd=errors, df_denom=df)
    return ContrastResults(
        effect=effect, statistic=statistic, sd=errors, df_denom=df, distribution="norm"
    )


def _residual_df(fit: Fit) -> float:
    return fit.sample.nobs - len(fit.estimate.params)


def wald_test(
    fit: Fit,
    r_matrix: Any,
    cov_p: Any = None,
    invcov: Any = None,
    use_f: bool | None = None,
    df_constraints: int | None = None,
    scalar: bool = True,
) -> ContrastResults:
    """Test some linear hypotheses jointly.

    Parameters
    ----------
    r_matrix, cov_p
        As for `t_test`.
    invcov : array, optional
        The inverse covariance of the combinations, in place of the fit's.
    use_f : bool, optional
        Give the statistic as F instead of chi-squared. This is the default for clusters and
        surveys, whose p-value always comes from F.
    df_constraints : int, optional
        Degrees of freedom, in place of the rank of the hypotheses.
    scalar : bool
        Accepted as in statsmodels. The statistic is always a number.

    Returns
    -------
    statsmodels.stats.contrast.ContrastResults
        The statistic is NaN if the hypotheses involve a parameter that has no standard error.
    """
    combinations, constants = linear_constraint(fit, r_matrix)
    values = combinations @ fit.estimate.params - constants
    if invcov is not None:
        test = JointTest(float(values @ np.asarray(invcov) @ values), len(values))
    elif cov_p is not None:
        test = JointTest(*quadratic_form(values, combination_root(fit, combinations, cov_p)))
    else:
        kept = _independent(combinations)
        test = joint_test(fit, values[kept], combinations[kept])
        if len(kept) > fit.covariance.df:
            raise ValueError(
                f"There are too few clusters to test {len(kept)} hypotheses jointly. Test at most"
                f" {fit.covariance.df:.0f}."
            )
    test = test._replace(df=df_constraints or test.df)
    estimated = np.isfinite(test.covariance_df)
    if estimated if use_f is None else use_f:
        second = test.df_denom if estimated else _residual_df(fit)
        return ContrastResults(F=test.f, df_denom=second, df_num=test.df)
    result = ContrastResults(
        chi2=test.statistic,
        df_denom=test.df,
        statistic=test.statistic,
        distribution="chi2",
        distargs=(test.df,),
    )
    if estimated:
        result.distribution, result.pvalue = "hotelling", np.float64(test.pvalue)
    return result


def _independent(combinations: Array) -> Array:
    """Return the positions of combinations of which the others are combinations in turn."""
    sizes = np.maximum(np.linalg.norm(combinations, axis=1), 1e-300)
    upper, order = linalg.qr(combinations.T / sizes, mode="r", pivoting=True)
    return np.sort(order[: (np.abs(upper.diagonal()) > 1e-10).sum()])


def wald_test_terms(
    fit: Fit,
    skip_single: bool = False,
    extra_constraints: Sequence[tuple[str, Any]] | None = None,
    combine_terms: Sequence[str] | None = None,
    scalar: bool = True,
) -> WaldTestResults:
    """Test that all of each term's coefficients are 0. `anova` respects marginality; this does not.

    Parameters
    ----------
    skip_single : bool
        Leave out terms with one coefficient.
    extra_constraints : list of (name, hypothesis), optional
        More rows for the table.
    combine_terms : list of str, optional
        For each string, one test of all the terms whose names contain it.
    scalar : bool
        Accepted as in statsmodels.

    Returns
    -------
    statsmodels.stats.contrast.WaldTestResults
    """
    terms: dict[str, list[int]] = {}
    for position, parameter in enumerate(fit.specification.parameters):
        if parameter.term:
            terms.setdefault(parameter.model_term.label, []).append(position)
    groups = [(label, at) for label, at in terms.items() if len(at) > 1 or not skip_single]
    groups += [
        (text, [i for label, at in terms.items() if text in label for i in at])
        for text in combine_terms or ()
    ]
    hypotheses = [*((label, selector(fit, at)) for label, at in groups), *(extra_constraints or ())]
    estimated = bool(np.isfinite(fit.covariance.df))
    tests = [wald_test(fit, hypothesis, use_f=estimated) for _, hypothesis in hypotheses]
    table = pd.DataFrame(
        [(test.statistic, float(test.pvalue), test.df_denom) for test in tests],
        [label for label, _ in hypotheses],
        ["statistic", "pvalue", "df_constraint"],
    )
    if estimated:
        table = table.assign(df_constraint=[t.df_num for t in tests], df_denom=table.df_constraint)
    return WaldTestResults(None, "F" if estimated else "chi2", None, table=table)
