"""A fitted choice model, as users see it."""

from __future__ import annotations

from catglm.models.single.fit import SingleResults


class ChoiceResults(SingleResults):
    """A fitted choice model."""

    @property
    def aliased(self) -> list[str]:
        """The columns and constants that were dropped because others determine them."""
        return [*self._fit.specification.fixed, *super().aliased]
