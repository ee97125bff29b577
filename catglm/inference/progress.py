"""Progress bars that stay silent for quick work."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def progress_bar(items: Iterable[Any] | None, label: str, show: bool) -> Any:
    """Return a tqdm bar that appears only once the work has taken two seconds."""
    from tqdm import tqdm

    return tqdm(items, desc=label, disable=not show, delay=2.0, leave=False, unit=" fits")
