"""The saved form of models and fits: one plain, versioned state.

Every key that a file holds is spelled out in this folder, or in the `state` of its kind of model.
Changing any of them needs a new `FORMAT`, and a migration from the old one.
"""

from __future__ import annotations

import io
import os
import pickle
import shutil
import uuid
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any, NamedTuple, SupportsIndex

from catglm.saving import format_1
from catglm.saving.programs import programs_in, withhold_rows
from catglm.saving.trust import TRUSTED
from catglm.saving.values import State, from_plain, to_plain

FORMAT = 2
File = str | os.PathLike[str] | IO[bytes]
_DAMAGE = (pickle.UnpicklingError, EOFError, LookupError, TypeError, AttributeError, SyntaxError)


class Saved(NamedTuple):
    """A state that unpickles as what it describes."""

    state: State

    @classmethod
    def of(cls, kind: str, model: State, fit: State | None) -> Saved:
        """Pack the state of a model, and of its fit if it has one."""
        if "rows" not in model["sample"]:
            for program in programs_in(model):
                withhold_rows(program)
        content = to_plain({"model": model, "fit": fit})
        return cls({"format": FORMAT, "kind": kind, "content": content})

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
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
        for program in programs_in(content["model"]):
            # `load` says whether to trust. A pickle is as trusted as the fit that it was made from.
            program["trusted"] = self.state.get("trusted", program["trusted"]) and TRUSTED
        return self.state["kind"], content["model"], content["fit"]

    def write(self, fname: File) -> None:
        """Write to a binary file, or to a path, whose old content survives any failure."""
        content = pickle.dumps(self, protocol=4)
        if not isinstance(fname, str | os.PathLike):
            fname.write(content)
        elif Path(fname).exists() and not Path(fname).is_file():
            Path(fname).write_bytes(content)  # A pipe or a device cannot be replaced.
        else:
            _replace(Path(fname).resolve(), content)


def _replace(path: Path, content: bytes) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: its folder does not exist.")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"Cannot save {path}: it is read-only.")
    draft = path.with_name(f".catglm-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class _PlainUnpickler(pickle.Unpickler):
    """Reads plain data, and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        # New functions each time, since a pickle can set attributes on what it is given.
        if (module, name) == ("catglm", "restore"):
            return lambda state: Saved(state)
        # Protocols before 3 spell bytes as these calls.
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: text.encode("latin1")
        if (module, name) == ("__builtin__", "bytes"):
            return lambda: b""
        raise ValueError(
            f"This is not a saved catglm fit: it would call {module}.{name}. If it is some other "
            "pickle, and you trust it, open it with pickle.load."
        )


def load(fname: File, *, trusted: bool = False) -> Any:
    """Read a saved fit. No code from the file runs, and nothing that it names is imported.

    Parameters
    ----------
    fname : str, path or binary file
    trusted : bool
        Let the formula run code beyond arithmetic and the usual functions of numpy, pandas and
        patsy, such as a function of your own. Without it such a fit opens, but refuses new rows.

    Returns
    -------
    CatGLMResults
    """
    if not isinstance(trusted, bool):
        raise TypeError(f"trusted must be True or False, not {trusted!r}.")
    content = Path(fname).read_bytes() if isinstance(fname, str | os.PathLike) else fname.read()
    try:
        saved = _PlainUnpickler(io.BytesIO(content)).load()
        if not isinstance(saved, Saved):
            raise ValueError(f"{fname} holds a {type(saved).__name__}, not a catglm fit.")
        return resolve_name("catglm:restore")({**saved.state, "trusted": trusted})
    except (*_DAMAGE, UnicodeError, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{fname} is not a whole saved catglm fit ({error!r}). Save it again with fit.save()."
        ) from error
