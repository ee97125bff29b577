"""The utilities' terms, encoded as the differences between slots that the likelihood takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import Logistic
from catglm.core.integration.groups import Groups
from catglm.core.rows import Rows
from catglm.core.threads import map_blocks
from catglm.data.columns import Table, match_labels
from catglm.data.sample import Observations
from catglm.formula.gathering import numbers
from catglm.messages import FitError
from catglm.models.choice.batches import joined
from catglm.models.choice.layout import STAGE, Menu, PackedLayout
from catglm.models.choice.outcomes import UNRANKED
from catglm.models.choice.terms import UtilityTerms
from catglm.models.choice.utility import (
    encode_columns,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedUtilities(UtilityTerms):
    """Terms that can be encoded on any table of cases, batch by batch."""

    @cached_property
    def _slots(self) -> Array:
        return match_labels(self.equations, self.layout.alternatives)

    @cached_property
    def _category_of(self) -> Array:
        return match_labels(self.layout.alternatives, self.response.categories)

    def menu(self, table: Table, names: Iterable[str] | None = None) -> Menu:
        """Lay out the attributes by slot, or else the named variables."""
        if names is None:
            names = self.encoder.variables(r for r in self.regressors if self.varies(r))
            names += [self.offset] if self.offset in self.layout.varying else []
        return self.layout.menu(table, dict.fromkeys(names), self._slots)

    def categories(self, menu: Menu) -> Array:
        """Return each slot's position among the response's categories, (S, n) or (S, 1)."""
        return self._category_of[menu.codes]

    def batches(self, table: Table) -> list[slice | Array]:
        """Cut a table into cases of about one size, few enough to work on at once."""
        return list(self.layout.batches(table, 1 + len(self.listed)))

    def by_batch(self, function: Callable[[slice | Array], Array], table: Table) -> Array:
        """Join a function's values (..., n) on the positions of each batch."""
        batches, result = self.batches(table), np.empty(0)
        for number, (batch, values) in enumerate(zip(batches, map_blocks(function, batches))):
            result = result if number else np.empty((*values.shape[:-1], len(table)))
            result[..., batch] = values
        return result

    def offsets(self, menu: Menu) -> Array:
        """Return each slot's offset, (S, n). One that is the case's own spares the reference."""
        if self.offset in self.layout.varying:
            return numbers(menu.table.columns[self.offset], "offset").reshape(menu.available.shape)
        offsets = np.zeros(menu.available.shape)
        if self.offset:
            offsets[:-1] = numbers(menu.cases.columns[self.offset], "offset")
        return offsets

    def listed_values(self, menu: Menu) -> Array:
        """Return the `listed` columns as they stand, (a, S, n)."""
        return encode_columns(self.encoder, self.listed, menu, self.likelihood.predictor.sign)

    def menu_rows(self, menu: Menu) -> Rows:
        """Encode a menu for the likelihood, as differences from its last slot."""
        if not menu.available[-1].all() and (
            not isinstance(self.cdf, Logistic) or any(r.effect == "local" for r in self.attributes)
        ):
            raise FitError(
                f"The reference alternative {self.equations[-1]!r} is unavailable in some cases. "
                "With a cdf other than the logistic, or a local attribute, the model is undefined "
                "without it. Choose a reference that every case has, or drop those cases."
            )
        n_slots, n = menu.available.shape
        attributes = self.listed_values(menu) if self.listed else None
        offsets = self.offsets(menu) if self.offset else None
        return Rows(
            self.storage.encode(menu.cases),
            np.zeros(n, np.intp),
            n_slots - 1,
            offset=None if offsets is None else offsets[:-1] - offsets[-1],
            attributes=None if attributes is None else attributes[:, :-1] - attributes[:, -1:],
            available=None if menu.available.all() else menu.available,
        )

    def _batch_rows(self, table: Table, codes: Array | None, weights: Array | None) -> Rows:
        menu = self.menu(table)
        rows = self.menu_rows(menu)
        if codes is not None:
            rows = replace(rows, y=((self.categories(menu) == codes) & menu.available).argmax(0))
        return replace(rows, weights=weights)

    def rows(self, table: Table, codes: Array | None = None, weights: Array | None = None) -> Rows:
        if isinstance(self.layout, PackedLayout):
            return self._batch_rows(table, codes, weights)

        def encoded(batch: slice | Array) -> Rows:
            own = (None if values is None else values[batch] for values in (codes, weights))
            return self._batch_rows(table.take(batch), *own)

        return joined(list(map_blocks(encoded, self.batches(table))))

    def choices(self, part: Observations) -> tuple[Rows, Groups]:
        """Encode each observation's choices: for ranks, of the best among those that are left."""
        rows = self.rows(part.table, part.codes, part.weights)
        if self.outcome != "ranks":
            return rows, Groups(np.arange(len(rows) + 1))
        menu = self.menu(part.table, [STAGE])
        stages = np.where(menu.available, menu.values(STAGE), -1)
        cases, slots = ((stages >= 0) & (stages < UNRANKED)).T.nonzero()
        left = stages[:, cases] >= stages[slots, cases]
        return replace(rows.take(cases), y=slots, available=left), Groups.of(cases)

    def encode(self, part: Observations) -> Rows:
        return self.choices(part)[0]

    def further_response(self, table: Table) -> Array | None:
        def hashes(batch: slice | Array) -> Array:
            menu = self.menu(table.take(batch), [STAGE])
            stages = menu.values(STAGE)
            later = menu.available & (stages > 0) & (stages < UNRANKED)
            return (later * np.sqrt(stages + 0.5) * np.log(2.0 + menu.codes)).sum(axis=0)

        return self.by_batch(hashes, table).round(9) if self.outcome == "ranks" else None
