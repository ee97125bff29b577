"""A fitted choice model, as users see it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pandas as pd

from catglm.inference.effects.estimates import Estimates
from catglm.inference.effects.outcomes import model_options
from catglm.inference.effects.prediction import Prediction, read_rows
from catglm.inference.protocol import Fit
from catglm.models.choice.analysis import elasticities, independence, payments, scenarios
from catglm.models.choice.by_row import Offers
from catglm.models.choice.specification import ChoiceSpecification
from catglm.models.single.fit import SingleResults
from catglm.results.results import tool


def _offers(fit: Fit, new: Any, offset: Any, options: dict[str, Any], long: bool) -> Offers | None:
    """Predict row by row if that is asked for, or if the categories are only places in a case."""
    unseen = options.get("unseen", "error")
    own = {name: value for name, value in model_options(options).items() if name != "unseen"}
    specification = fit.specification.under(**own)
    assert isinstance(specification, ChoiceSpecification)
    if not long and not specification.may_pack:
        return None
    reader = (
        specification if new is None else specification.for_data(specification.open(new, offset))
    )
    if not (long or reader.layout.labels):
        return None
    return Offers(
        reader, fit.estimate.params, read_rows(reader, fit.sample, new, offset, unseen)[1]
    )


class ChoiceResults(SingleResults):
    """A fitted choice model."""

    @property
    def aliased(self) -> list[str]:
        """The columns and constants that were dropped because others determine them."""
        return [*self._fit.specification.lost_parameters, *super().aliased]

    def predict(
        self,
        new: Any = None,
        which: str = "prob",
        *,
        offset: Any = None,
        exog: Any = None,
        long: bool = False,
        **options: Any,
    ) -> Any:
        """Predict for each case.

        Parameters
        ----------
        new : DataFrame, optional
            Long data; by default the fitted cases. A case with a missing value gives NaN. Unless
            some coefficient belongs to one alternative, there may be new alternatives.
        which : {"prob", "class", "logsum", "linear"}
            The probabilities; the most probable alternative; the expected greatest utility, up
            to a constant; or each utility less the reference's, which is -inf if unavailable.
        offset, exog, **options
            As for other models.
        long : bool
            Give the probabilities as a Series, indexed by case and available alternative.

        Returns
        -------
        DataFrame, or a Series if there is one value for each case
            A very large frame of alternatives that few cases share is sparse.
        """
        new = exog if new is None else new
        if long and which != "prob":
            raise ValueError(f"long=True goes with which='prob', not {which!r}.")
        by_row = which in ("prob", "class")
        if not by_row or (offers := _offers(self._fit, new, offset, options, long)) is None:
            return super().predict(new, which, offset=offset, **options)
        if which == "class":
            return offers.most_probable().rename(self._fit.specification.response.name)
        return offers.series() if long else offers.frame()

    def get_prediction(
        self,
        new: Any = None,
        which: str = "prob",
        *,
        offset: Any = None,
        long: bool = False,
        **options: Any,
    ) -> Prediction:
        """Predict with standard errors and intervals, by the delta method.

        Parameters
        ----------
        new, which, offset, long, **options
            As for `predict`, except "class". Over 500 alternatives without constants are always
            given long.

        Returns
        -------
        Prediction
        """
        if long and which != "prob":
            raise ValueError(f"long=True goes with which='prob', not {which!r}.")
        wide = super().get_prediction(new, which, offset=offset, **options)
        if which != "prob" or (offers := _offers(self._fit, new, offset, options, long)) is None:
            return wide
        labels = pd.Index(["probability"])
        values, errors, df = wide._estimates
        cells = (offers.cases[:, None], offers.categories[:, None])
        estimates = Estimates(values[cells], errors[cells], df)
        return replace(
            wide, _estimates=estimates, _index=offers.index, _columns=labels, _words=labels
        )

    def intercepts(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the rows of `summary_frame(alpha)` that are constants of the alternatives."""
        parameters = self._fit.specification.parameters
        return self.summary_frame(alpha)[[p.effect == "intercept" for p in parameters]]

    consumer_surplus = tool(scenarios.consumer_surplus)
    elasticities = tool(elasticities.elasticities)
    hausman_mcfadden = tool(independence.hausman_mcfadden)
    shares = tool(scenarios.shares)
    willingness_to_pay = tool(payments.willingness_to_pay)
