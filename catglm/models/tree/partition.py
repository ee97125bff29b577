"""A tree that splits the categories into ever smaller groups."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from catglm import limits
from catglm.core.distributions.ratios import resolve_ratio
from catglm.messages import listing
from catglm.models.tree.poset import ranked_parts
from catglm.models.tree.syntax import Parser, spell


@dataclass(frozen=True, repr=False)
class Tree:
    """An immutable partition tree. ``str(tree)`` parses back.

    Parameters
    ----------
    children : sequence of Tree or label
        Two or more, in order. Labels are kept as text, and match numeric categories by value.
    name : str, optional
        Unnamed nodes are called root, node1, node2, ... in reading order.
    ratio : str, optional
        The ratio that the node has unless the call or `nodes` gives one.

    Examples
    --------
    >>> Tree.parse("(worse, middle(same, slight), better)").leaves
    ('worse', 'same', 'slight', 'better')
    """

    children: tuple[Tree | str, ...]
    name: str | None = None
    ratio: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "children", tuple(c if isinstance(c, Tree) else str(c) for c in self.children)
        )
        if len(self.children) < 2:
            raise ValueError(
                f"A node needs two or more children, but {self.name or 'one'} has"
                f" {listing(map(str, self.children)) or 'none'}."
            )
        if self.ratio is not None:
            resolve_ratio(self.ratio)
        if self._depth > limits.TREE_DEPTH:
            raise ValueError(f"The tree nests more than {limits.TREE_DEPTH} deep.")
        for what, labels in (
            ("category", self.leaves),
            ("node name", [node.name for node in self._walk() if node.name is not None]),
        ):
            if repeated := [label for label, count in Counter(labels).items() if count > 1]:
                raise ValueError(
                    f"The tree repeats the {what} {listing(repeated)}. Each may appear once."
                )

    @classmethod
    def parse(cls, text: str) -> Tree:
        """Read a tree such as ``"(worse, middle(same, slight, moderate), marked, complete)"``.

        A name before a bracket names that node, and ``[cumulative]`` there gives it a default
        ratio. Quote a label that holds a comma or a bracket.
        """
        if not isinstance(text, str):
            raise ValueError(
                f"tree must be a Tree or text such as '(a, (b, c))', not a {type(text).__name__}."
            )
        return Parser(text, lambda children, name, ratio: cls(tuple(children), name, ratio)).parse()

    @classmethod
    def from_poset(cls, pairs: Iterable[Any], categories: Iterable[Any] = ()) -> Tree:
        """Build Zhang and Ip's tree for a partially ordered response.

        A reference node separates the unconnected parts of the order, a cumulative node orders
        the levels of each part, and a reference node separates the categories within a level.

        Parameters
        ----------
        pairs : iterable of (lower, higher)
        categories : iterable, optional
            Categories to include even if they are in no pair, such as "don't know".
        """

        def join(children: list[Any], ratio: str) -> Any:
            return children[0] if len(children) == 1 else cls(tuple(children), ratio=ratio)

        parts = ranked_parts(pairs, categories)
        if sum(len(level) for part in parts for level in part) < 2:
            raise ValueError(
                "A tree needs two or more categories. Give pairs such as [('low', 'high')]."
            )
        return join(
            [join([join(level, "reference") for level in part], "cumulative") for part in parts],
            "reference",
        )

    @cached_property
    def _depth(self) -> int:
        return 1 + max(
            (child._depth for child in self.children if isinstance(child, Tree)), default=0
        )

    def _walk(self) -> Iterator[Tree]:
        yield self
        for child in self.children:
            if isinstance(child, Tree):
                yield from child._walk()

    @cached_property
    def leaves(self) -> tuple[str, ...]:
        """The categories, in reading order."""
        return tuple(
            leaf
            for child in self.children
            for leaf in (child.leaves if isinstance(child, Tree) else [child])
        )

    def named(self) -> Tree:
        """Return the same tree with a name on every node."""
        taken = {node.name for node in self._walk()}
        fresh = (
            name
            for number in range(1, 2 * len(self.leaves))
            if (name := f"node{number}") not in taken
        )

        def rename(node: Tree, name: str) -> Tree:
            children = (
                rename(c, next(fresh) if c.name is None else c.name) if isinstance(c, Tree) else c
                for c in node.children
            )
            return Tree(tuple(children), name, node.ratio)

        return rename(self, "root" if self.name is None else self.name)

    @property
    def nodes(self) -> dict[str, Tree]:
        """The inner nodes by name, in reading order."""
        return {str(node.name): node for node in self.named()._walk()}

    def without(self, leaves: Collection[str]) -> Tree | str | None:
        """Remove some leaves, and any node that is then left with fewer than two children."""
        pruned = (
            c.without(leaves) if isinstance(c, Tree) else None if c in leaves else c
            for c in self.children
        )
        children = tuple(child for child in pruned if child is not None)
        return (
            Tree(children, self.name, self.ratio)
            if len(children) > 1
            else next(iter(children), None)
        )

    def draw(self, notes: Mapping[str, str] | None = None) -> str:
        """Draw the tree in text, with an optional note beside each node."""

        def lines(node: Tree | str) -> list[str]:
            if isinstance(node, str):
                return [node]
            drawn = [f"{node.name}  {(notes or {}).get(str(node.name), node.ratio or '')}".rstrip()]
            for position, child in enumerate(node.children, start=1):
                first, *rest = lines(child)
                drawn += [
                    f"+-- {first}",
                    *(
                        ("|   " if position < len(node.children) else "    ") + line
                        for line in rest
                    ),
                ]
            return drawn

        return "\n".join(lines(self.named()))

    def __str__(self) -> str:
        children = ", ".join(
            spell(child) if isinstance(child, str) else str(child) for child in self.children
        )
        name = "" if self.name is None else spell(self.name)
        ratio = f"[{self.ratio}]" if self.ratio else ""
        return f"{name}{ratio}({children})"

    def __repr__(self) -> str:
        return f"Tree.parse({str(self)!r})"
