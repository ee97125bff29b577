"""The text of a tree: nested parentheses, with optional names, quotes and ratios."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

from catglm import limits
from catglm.core.distributions.ratios import RATIOS

_SPACE = re.compile(r"\s*")
_QUOTED = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
_BARE = re.compile(r"[^(),]*")
_RATIO = re.compile(rf"\[({'|'.join(RATIOS)})\]\s*(?=\()")
_RATIO_AT_END = re.compile(rf"\[({'|'.join(RATIOS)})\]$")


class TreeSyntaxError(ValueError):
    """A fault in the text of a tree. It prints a caret under the place."""

    @classmethod
    def at(cls, message: str, text: str, position: int) -> TreeSyntaxError:
        """Show the text around the fault."""
        start = max(0, position - 60)
        shown = re.sub(r"\s", " ", text[start : position + 30])
        return cls(f"{message}\n    {shown}\n    {' ' * (position - start)}^")


def spell(label: str) -> str:
    """Write a label so that it parses back, quoting it only if it must."""
    bare = label and label == label.strip() and label.isprintable() and _BARE.fullmatch(label)
    return (
        label if bare and label[0] not in "\"'" and not _RATIO_AT_END.search(label) else repr(label)
    )


class Parser:
    """Reads one tree. `make(children, name, ratio)` builds each node."""

    def __init__(self, text: str, make: Callable[[list[Any], str | None, str | None], Any]) -> None:
        self.text, self.make, self.position = text, make, 0

    def fail(self, message: str) -> TreeSyntaxError:
        """Return an error at the current place."""
        return TreeSyntaxError.at(message, self.text, self.position)

    def _read(self, pattern: re.Pattern[str]) -> str | None:
        if match := pattern.match(self.text, self.position):
            self.position = match.end()
        return match and match[0]

    def _next(self) -> str:
        self._read(_SPACE)
        return self.text[self.position : self.position + 1]

    def _label(self) -> tuple[str | None, str | None]:
        """Read a label or a node's name, and the node's ratio if one follows."""
        if self._next() not in ("'", '"'):
            label = (self._read(_BARE) or "").strip()
            if self._next() == "(" and (ratio := _RATIO_AT_END.search(label)):
                return label[: ratio.start()].strip() or None, ratio[1]
            return label or None, None
        start, quoted = self.position, self._read(_QUOTED)
        try:
            # Only the escapes that repr() writes are escapes; any other backslash is itself.
            label = ast.literal_eval(
                re.sub(
                    r"\\(.)", lambda m: m[0] if m[1] in "\\'\"nrtxuU" else "\\" + m[0], quoted or ""
                )
            )
        except (SyntaxError, ValueError):
            self.position = start
            raise self.fail("This quote is not closed, or holds a bad escape.") from None
        self._next()
        return label, (self._read(_RATIO) or "").strip()[1:-1] or None

    def _item(self, depth: int) -> Any:
        label, ratio = self._label()
        if self._next() != "(":
            if label is None:
                raise self.fail("A category or '(' belongs here.")
            return label
        if depth >= limits.TREE_DEPTH:
            raise self.fail(f"The tree nests more than {limits.TREE_DEPTH} deep.")
        opening = self.position
        children: list[Any] = []
        while not children or self._next() == ",":
            self.position += 1
            children.append(self._item(depth + 1))
        if not self._next():
            self.position = opening
            raise self.fail("This bracket is never closed.")
        if self._next() != ")":
            raise self.fail("A ',' or ')' belongs here.")
        if len(children) == 1:
            self.position = opening
            name = "This node" if label is None else f"The node {label!r}"
            raise self.fail(
                f"{name} has the one child {str(children[0])!r}. A node needs two or more; quote a"
                " label that holds brackets."
            )
        self.position += 1
        return self.make(children, label, ratio)

    def parse(self) -> Any:
        """Read the whole text."""
        tree = self._item(0)
        if isinstance(tree, str):
            self.position = 0
            raise self.fail("A tree goes in brackets, as in '(a, (b, c))'.")
        if self._next():
            raise self.fail("Text follows the end of the tree.")
        return tree
