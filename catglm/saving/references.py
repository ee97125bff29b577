"""Modules, functions and classes, which a file names but does not hold."""

from __future__ import annotations

import importlib
import sys
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any

from catglm.formula.scope import PROVIDED
from catglm.formula.vocabulary import (
    HARMLESS_FUNCTIONS,
    KNOWN_TRANSFORMS,
    MODULES,
    PATSY,
    STATEFUL,
    is_among,
)

TYPES = ("provided", "transform", "module", "class", "function")


@dataclass(frozen=True)
class Reference:
    """A name from a file. Nothing is imported until a trusted file's code needs it.

    Attributes
    ----------
    type : str
        One of `TYPES`. What every formula is "provided" with, and the class behind such a
        "transform", are named in words that do not depend on this package's layout.
    """

    type: str
    name: str
    module: str | None = None

    @classmethod
    def to(cls, value: object) -> Reference:
        """Name a value, or raise a ValueError if a new process could not find it."""
        if isinstance(value, LateFunction):
            return value.reference
        for name, provided in PROVIDED.items():
            if value is provided:
                return cls("provided", name)
            if value is getattr(provided, STATEFUL, None):
                return cls("transform", name)
        if isinstance(value, ModuleType):
            return cls("module", value.__name__)
        value = getattr(value, STATEFUL, value)
        name = getattr(value, "__qualname__", getattr(value, "__name__", ""))
        for module in (getattr(value, "__module__", ""), *MODULES):
            found = reduce(
                lambda o, part: getattr(o, part, None), name.split("."), sys.modules.get(module)
            )
            if found is value:
                return cls("class" if isinstance(value, type) else "function", name, module)
        raise ValueError(
            f"The fit cannot be saved, because it uses {value!r}, which a new process could not "
            "find. Define a function with def at the top level of a module, or compute the column "
            "first."
        )

    def harmless(self) -> Any:
        """Return what is named if any file may use it, or else None. This imports nothing."""
        if self.type == "transform":
            return getattr(PATSY.get(self.name), STATEFUL, None)
        if self.type == "module":
            return MODULES.get(self.name)
        named = {(kind.__module__, kind.__name__): kind for kind in KNOWN_TRANSFORMS}
        if (self.module, self.name) in named:
            return named[self.module, self.name]
        if self.type == "provided":
            found = [PROVIDED.get(self.name)]
        else:
            package = str(self.module).partition(".")[0]
            found = [vars(m).get(self.name) for n, m in MODULES.items() if n.startswith(package)]
        allowed = (f for f in found if is_among(f, HARMLESS_FUNCTIONS) or f is MODULES["numpy"])
        return next(allowed, None)

    def imported(self) -> Any:
        """Return what is named, importing its module."""
        if self.type in ("provided", "transform"):
            provided = PROVIDED[self.name]
            return provided if self.type == "provided" else getattr(provided, STATEFUL)
        if self.type == "module":
            return importlib.import_module(self.name)
        return reduce(getattr, self.name.split("."), importlib.import_module(str(self.module)))


@dataclass(frozen=True)
class LateFunction:
    """A user's function, looked up at each call, so that a fit opens without it."""

    reference: Reference

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Call the function."""
        return self.reference.imported()(*arguments, **options)
