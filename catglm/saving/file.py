"""The saved form of models and fits: one plain, versioned state.

Every key that a file holds is spelled out here, or in the `state` of its kind of model. Changing
any of them needs a new `FORMAT`, and a migration from the old one.
"""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from catglm.saving import format_1
from catglm.saving.values import State, from_plain, to_plain

FORMAT = 2


class Saved(NamedTuple):
    """A state that unpickles as what it describes."""

    state: State

    @classmethod
    def of(cls, kind: str, model: State, fit: State | None) -> Saved:
        """Pack the state of a model, and of its fit if it has one."""
        content = to_plain({"model": model, "fit": fit})
        return cls({"format": FORMAT, "kind": kind, "content": content})

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # Pickles name this one public function, and nothing that might move.
        return resolve_name("catglm:restore"), (self.state,)

    def unpack(self) -> tuple[str, State, State | None]:
        """Return the kind, the model's state and the fit's, in the current format."""
        if self.state["format"] > FORMAT:
            raise ValueError(
                f"This fit was saved in format {self.state['format']}, by a newer catglm than this"
                f" one (format {FORMAT}). Upgrade catglm."
            )
        content = from_plain(self.state["content"])
        if self.state["format"] == 1:
            format_1.upgrade(self.state["kind"], content["model"], content["fit"])
        return self.state["kind"], content["model"], content["fit"]

    def write(self, fname: Any) -> None:
        """Write to a path or a binary file."""
        content = pickle.dumps(self, protocol=4)
        if isinstance(fname, str | os.PathLike):
            Path(fname).write_bytes(content)
        else:
            fname.write(content)


def load(fname: Any) -> Any:
    """Read a saved fit. Load only files that you trust: formulas run as Python code.

    Parameters
    ----------
    fname : str, path or binary file

    Returns
    -------
    CatGLMResults
    """
    content = Path(fname).read_bytes() if isinstance(fname, str | os.PathLike) else fname.read()
    try:
        fit = pickle.loads(content)
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(
            f"{fname} is not a whole saved catglm fit ({error}). Save it again with fit.save()."
        ) from error
    if not hasattr(fit, "predict"):
        raise ValueError(f"{fname} holds a {type(fit).__name__}, not a catglm fit.")
    return fit
