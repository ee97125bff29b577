"""The columns of the utilities, one for each coefficient, on the slots of a menu."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from catglm.core import Array
from catglm.formula.encoder import Encoder, Regressor
from catglm.inference.parameters import Parameter
from catglm.models.choice.layout import Menu


class UtilityColumn(NamedTuple):
    """What one coefficient multiplies: a regressor, or for a constant None.

    Attributes
    ----------
    varies : bool
        Whether the regressor is an attribute, and differs within a case.
    slot : int, optional
        The one slot whose utility it enters. The last slot is the reference.
    """

    parameter: Parameter
    regressor: Regressor | None
    varies: bool = False
    slot: int | None = None


def constant_columns(equations: Sequence[Any]) -> Iterator[UtilityColumn]:
    """Yield a constant for each alternative but the last."""
    for slot, label in enumerate(equations[:-1]):
        parameter = Parameter(f"Intercept[{label}]", "intercept", category=label)
        yield UtilityColumn(parameter, None, slot=slot)


def regressor_columns(
    regressor: Regressor, varies: bool, equations: Sequence[Any]
) -> Iterator[UtilityColumn]:
    """Yield a global regressor's one column, or a local one's column for each equation."""
    name, effect, term = regressor.name, regressor.effect, regressor.term
    if effect == "global":
        yield UtilityColumn(Parameter(name, effect, term, name), regressor, varies)
        return
    for slot, label in enumerate(equations[:-1]):
        parameter = Parameter(f"{name}[{label}]", effect, term, name, label)
        yield UtilityColumn(parameter, regressor, varies, slot)


def coefficients_by_name(columns: Iterable[UtilityColumn]) -> dict[str, list[str]]:
    """List the coefficients that a user can mean by a term's name, or by one coefficient's."""
    named: dict[str, list[str]] = {}
    for name, _, term, *_ in (column.parameter for column in columns):
        named.setdefault(":".join(term) or "Intercept", []).append(name)
        named.setdefault(name, [name])
    return named


def encode_columns(
    encoder: Encoder, columns: Sequence[UtilityColumn], menu: Menu, sign: float = 1.0
) -> Array:
    """Return (k, S, n). Global attributes are as they stand; all else is 0 for the reference.

    The constants are multiplied by `sign`, to undo what the predictor does to slopes.
    """
    shape = menu.available.shape
    attributes, traits = (
        list(dict.fromkeys(c.regressor for c in columns if c.regressor and c.varies == varies))
        for varies in (True, False)
    )
    by_slot = encoder.encode(menu.table, attributes).reshape(len(attributes), *shape)
    if all(column.varies and column.slot is None for column in columns):
        return by_slot
    values: dict[Regressor | None, Array] = {None: np.array(sign)}
    values |= zip([*traits, *attributes], [*encoder.encode(menu.cases, traits), *by_slot])
    encoded = np.zeros((len(columns), *shape))
    for out, (_, regressor, varies, slot) in zip(encoded, columns):
        own = values[regressor]
        if not varies:
            out[slice(-1) if slot is None else slot] = own
        elif slot is None:
            out[:] = own
        else:
            out[slot] = own[slot] - own[-1]
    return encoded
