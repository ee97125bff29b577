"""Progress bars that stay silent for quick work."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

_QUIET_SECONDS = 2.0


def progress_bar(
    items: Iterable[Any] | None, label: str, show: bool = True, unit: str = "fits"
) -> Any:
    """Return a tqdm bar that appears only once the work has taken a while."""
    from tqdm import tqdm

    return tqdm(
        items, desc=label, disable=not show, delay=_QUIET_SECONDS, leave=False, unit=f" {unit}"
    )
