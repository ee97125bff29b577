"""Random streams that do not repeat each other's draws."""

from __future__ import annotations

from typing import Any

import numpy as np

# New purposes go at the end, so that seeded results stay as they are.
_PURPOSES = ("simulate", "residuals", "bootstrap", "folds", "draws", "effects")


def stream(seed: Any, purpose: str) -> np.random.Generator:
    """Return one tool's generator.

    Data are often simulated from the same seed, and reusing those draws would bias the tool.
    """
    return np.random.default_rng(seed).spawn(len(_PURPOSES))[_PURPOSES.index(purpose)]
