"""Statistics that describe a whole fit."""

from __future__ import annotations

import math
from typing import Any

from catglm.inference import goodness, wald
from catglm.inference.likelihood_ratio import lr_test
from catglm.inference.protocol import is_penalized, likelihood_obstacle


class FitStatistics:
    """The part of `CatGLMResults` that follows from the log-likelihood and the sizes."""

    @property
    def llf(self: Any) -> float:
        """The log-likelihood, without any penalty."""
        return self.estimate.loglike

    @property
    def llnull(self: Any) -> float:
        """The log-likelihood of the model with intercepts and any offset only."""
        return sum(part.null_loglike for part in self.components.values())

    @property
    def nobs(self: Any) -> float:
        """The sum of the frequency weights, or else the number of rows."""
        return self.sample.nobs

    @property
    def df_model(self: Any) -> int:
        """The number of parameters besides the intercepts."""
        return sum(parameter.effect != "intercept" for parameter in self.specification.parameters)

    @property
    def df_resid(self: Any) -> float:
        """`nobs` less the number of parameters."""
        return self.nobs - len(self.estimate.params)

    @property
    def has_criteria(self: Any) -> bool:
        """Whether AIC, BIC and `llr` apply: not under sampling weights or a penalty."""
        return not is_penalized(self) and self.sample.provenance.weighting != "sampling"

    def _maximum(self: Any, what: str) -> float:
        if not self.has_criteria:
            raise ValueError(
                f"{what} is not valid {likelihood_obstacle(self)}. Use wald_test() or anova(), or"
                " compare(..., criterion='cv')."
            )
        return self.llf

    @property
    def llr(self: Any) -> float:
        """The likelihood ratio statistic against the null model."""
        return max(2 * (self._maximum("The likelihood ratio") - self.llnull), 0.0)

    @property
    def llr_pvalue(self: Any) -> float:
        """The p-value of `llr`."""
        return wald.chi2_pvalue(self.llr, self.df_model)

    @property
    def prsquared(self: Any) -> float:
        """McFadden's pseudo R-squared."""
        return 1 - self.llf / self.llnull

    @property
    def aic(self: Any) -> float:
        """Akaike's information criterion."""
        return 2 * len(self.estimate.params) - 2 * self._maximum("AIC")

    @property
    def bic(self: Any) -> float:
        """The Bayesian information criterion, with `nobs` as the sample size."""
        return math.log(self.nobs) * len(self.estimate.params) - 2 * self._maximum("BIC")

    @property
    def deviance(self: Any) -> float:
        """The deviance, over the rows of grouped counts or else the distinct covariate patterns."""
        return goodness.saturated_comparison(self)[0]

    @property
    def pearson_chi2(self: Any) -> float:
        """Pearson's statistic, over the same cells as `deviance`."""
        return goodness.saturated_comparison(self)[1]

    def compare_lr_test(self: Any, restricted: Any) -> tuple[float, float, int]:
        """Return the statistic, p-value and df of `lr_test` against a smaller fit."""
        test = lr_test(restricted, self)
        if len(restricted.estimate.params) > len(self.estimate.params):
            raise ValueError("Call compare_lr_test on the larger fit, and pass it the smaller.")
        return test.statistic, test.pvalue, test.df
