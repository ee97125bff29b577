"""Small changes to one attribute, from which slopes are taken through all its terms."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from catglm.core import Array
from catglm.data.columns import Coded, Table
from catglm.inference.effects.population import Population
from catglm.inference.effects.variables import describe_variable, slope_steps
from catglm.messages import check_choice
from catglm.models.choice.layout import Menu
from catglm.models.choice.specification import ChoiceSpecification
from catglm.models.single.specification import SingleSpecification

_TYPICAL_VALUES = 10_000
_OFFSET_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Attribute:
    """A number that differs between the alternatives of a case. `reference` has values of it."""

    specification: ChoiceSpecification
    name: str
    reference: Array

    @classmethod
    def of(cls, specification: ChoiceSpecification, name: str, table: Table) -> Attribute:
        """Check that a variable is an attribute with a slope, on the cases of a table."""
        used = [*specification.encoder.variables(specification.active), specification.offset]
        varying = [v for v in specification.layout.varying if v != specification.layout.alternative]
        check_choice("attribute", name, [v for v in varying if v in used])
        batches = specification.batches(table)
        columns = [specification.menu(table.take(b), [name]).table.columns[name] for b in batches]
        smooth = not isinstance(columns[0], Coded) and columns[0].dtype.kind in "if"
        if smooth:
            attribute = cls(
                specification, name, np.concatenate([np.asarray(c, float) for c in columns])
            )
            rows = specification.menu(table.take(batches[0])).table
            smooth = name == specification.offset or (
                describe_variable(
                    attribute._by_row, Population(rows, np.ones(len(rows))), name
                ).smooth
            )
        if not smooth:
            raise ValueError(
                f"{name} enters the utilities by levels or steps, so it has no slope. Compare"
                " scenarios with shares()."
            )
        # The range and the spread are all that the steps depend on.
        values = attribute.reference
        typical = values[:: 1 + len(values) // _TYPICAL_VALUES]
        return cls(specification, name, np.append(typical, [values.min(), values.max()]))

    @cached_property
    def _by_row(self) -> SingleSpecification:
        """The same terms, as functions of the long rows."""
        shared = {f.name: getattr(self.specification, f.name) for f in fields(SingleSpecification)}
        return SingleSpecification(**shared)

    def steps(self, menu: Menu) -> tuple[Array, Array]:
        """Return values just below and just above the menu's, each (S, n)."""
        if self.name not in self._by_row.variables:
            return menu.values(self.name) - _OFFSET_STEP, menu.values(self.name) + _OFFSET_STEP
        below, above = slope_steps(self._by_row, menu.table, self.name, self.reference)
        return below.reshape(menu.available.shape), above.reshape(menu.available.shape)

    def at(self, menu: Menu, values: Array) -> Menu:
        """Return the menu with other values, (S, n)."""
        return menu._replace(table=menu.table.assign({self.name: values.ravel()}))
