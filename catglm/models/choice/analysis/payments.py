"""What an attribute is worth in money."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from catglm.inference.effects.coefficients import delta_method
from catglm.inference.protocol import Fit
from catglm.messages import as_list, check_choice, listing
from catglm.models.choice.specification import ChoiceSpecification
from catglm.models.choice.utility import coefficients_by_name


def willingness_to_pay(
    fit: Fit, cost: str, variables: str | Sequence[str] | None = None, *, alpha: float = 0.05
) -> pd.DataFrame:
    """Estimate the money that is worth as much as one more unit of each attribute.

    It is the attribute's coefficient over the size of the cost's, so it is negative for what
    people would pay to avoid, and the same whether `cost` is a price or its negative.

    Parameters
    ----------
    cost : str
        The coefficient of money. In a mixed logit it is fixed or lognormal.
    variables : str or list of str, optional
        Terms or coefficients, constants among them. By default, every other attribute.
    alpha : float
        One minus the coverage of the intervals.

    Returns
    -------
    DataFrame
        `estimate`, `se`, `z`, `pvalue`, `lower` and `upper`. Where the value differs between
        people, a row has its mean, and one under `sd.` its standard deviation.
    """
    specification = fit.specification
    assert isinstance(specification, ChoiceSpecification)
    specification.require_utilities("Willingness to pay")
    present = set(specification.names)
    columns = [
        c
        for c in specification.utility_columns(specification.active)
        if c.parameter.name in present
    ]
    attributes = {c.parameter.name: c.regressor for c in columns if c.varies and c.regressor}
    check_choice("cost coefficient", cost, attributes)
    money = set(specification.encoder.variables([attributes[cost]])) & set(
        specification.layout.varying
    )
    others = {
        name: specification.encoder.variables([r]) for name, r in attributes.items() if name != cost
    }
    if sharing := [name for name, read in others.items() if money.intersection(read)]:
        raise ValueError(
            f"The cost is also in {listing(sharing, 3)}, so its effect is not one coefficient."
            " Write the ratio that you mean for delta_method()."
        )
    named = coefficients_by_name(columns)
    wanted = list(others) if variables is None else as_list(variables)
    for name in wanted:
        check_choice("variable", name, [key for key in named if key != cost])
    if not wanted:
        raise ValueError(f"The model has no attribute but {cost}. Name others in variables=.")
    positions = [specification.names.index(name) for key in wanted for name in named[key]]
    at = specification.names.index(cost)
    return delta_method(fit, lambda b: specification.payments(b.to_numpy(), at, positions), alpha)
