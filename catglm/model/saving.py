"""The saved form of models and fits: one plain, versioned state.

Every key that a file holds is spelled out here, or in the `Codec` of its kind of model. Changing
any of them needs a new `FORMAT`, and a migration from the old one.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from catglm.model.plain import from_plain, to_plain

FORMAT = 1
State = dict[str, Any]


class Codec(NamedTuple):
    """How one kind of model and its fit are written and read."""

    write_model: Callable[[Any, bool], State]
    read_model: Callable[[State], Any]
    write_fit: Callable[[Any], State]
    read_fit: Callable[[Any, State], Any]


CODECS: dict[str, Codec] = {}


def state_of(saved: Any, with_rows: bool = True) -> State:
    """Return the plain state of a model or of a fit."""
    model = getattr(saved, "model", saved)
    codec = CODECS[model.kind]
    content = {
        "model": codec.write_model(model, with_rows),
        "fit": None if model is saved else codec.write_fit(saved),
    }
    return {"format": FORMAT, "kind": model.kind, "content": to_plain(content)}


def restore(state: State) -> Any:
    """Rebuild a model or a fit from its plain state. Saved files and pickles call this.

    Parameters
    ----------
    state : dict

    Returns
    -------
    CatGLMResults or CatGLM
    """
    if state["format"] > FORMAT:
        raise ValueError(
            f"This fit was saved in format {state['format']}, by a newer catglm than this one"
            f" (format {FORMAT}). Upgrade catglm."
        )
    codec = CODECS[state["kind"]]
    content = from_plain(state["content"])
    model = codec.read_model(content["model"])
    return model if content["fit"] is None else codec.read_fit(model, content["fit"])


# Pickles name this one public function, and nothing that might move.
restore.__module__ = "catglm"


class Saved(NamedTuple):
    """A state that unpickles as what it describes."""

    state: State

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return restore, (self.state,)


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
    if not hasattr(fit, "specification"):
        raise ValueError(f"{fname} holds a {type(fit).__name__}, not a catglm fit.")
    return fit
