"""Expand a formula into terms, each with the effect that its wrapper gives it."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from patsy import Origin, PatsyError

from catglm import limits
from catglm.formula.patsy_internals import parse_formula, python_tokenize
from catglm.formula.syntax import WRAPPERS, Bar, FormulaError, quoting_hint, scan

_WRAPPER_CALL = re.compile(rf"({'|'.join(WRAPPERS)})\s*\(")
_LONE_DOT = re.compile(r"(?<![\w)\]\"'])\.(?!\w)")
# What '.' means where the columns do not matter.
_STAND_INS = ("(first)", "(second)")


@dataclass(frozen=True)
class Expression:
    """Python code in a formula, and where it stands."""

    code: str
    origin: Origin | None = field(default=None, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # patsy's origins refuse to be pickled, and Dask's workers can do without them.
        return Expression, (self.code,)


@dataclass(frozen=True)
class Term:
    """A product of factors. `effect` is its wrapper, or None."""

    factors: tuple[Expression, ...]
    effect: str | None = None

    @property
    def name(self) -> str:
        """The term as a formula would spell it."""
        return ":".join(factor.code for factor in self.factors)

    @property
    def key(self) -> frozenset[Expression]:
        """What makes two terms the same."""
        return frozenset(self.factors)


@dataclass(frozen=True)
class RandomTerm:
    """Effects that vary between the groups that crossing `groups` makes: (1 + x | a:b)."""

    terms: tuple[Term, ...]
    intercept: bool
    groups: tuple[Expression, ...]
    correlated: bool = True
    effect: str | None = None

    @property
    def group_name(self) -> str:
        """The right of the bar."""
        return Term(self.groups).name

    @property
    def name(self) -> str:
        """The term as a formula would spell it."""
        left = " + ".join([str(int(self.intercept)), *(term.name for term in self.terms)])
        return f"{self.effect or ''}({left} {'|' if self.correlated else '||'} {self.group_name})"


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    Attributes
    ----------
    response : tuple of Expression
        Several for counts, or none.
    removed : tuple of Expression
        What '-' names.
    no_intercept : Origin, optional
        Where '0 +' or '- 1' stands.
    """

    text: str
    response: tuple[Expression, ...]
    terms: tuple[Term, ...]
    removed: tuple[Expression, ...] = ()
    random: tuple[RandomTerm, ...] = ()
    no_intercept: Origin | None = None

    @property
    def intercept(self) -> bool:
        """Whether the formula leaves the intercepts in."""
        return self.no_intercept is None


def quote(name: str) -> str:
    """Spell a column's name so that a formula reads it."""
    plain = name.isidentifier() and not keyword.iskeyword(name) and name not in ("inf", "nan")
    return name if plain else f"Q({name!r})"


class _Expander:
    """The algebra of terms, on patsy's parse tree. `shift` is where the parsed text starts."""

    def __init__(
        self, text: str, others: Sequence[str], bars: dict[int, Bar], shift: int = 0
    ) -> None:
        self.text, self.others, self.bars, self.shift = text, others, bars, shift
        self.removed: list[Expression] = []
        self.random: list[RandomTerm] = []
        self.no_intercept: Origin | None = None

    def inside(self, start: int, end: int) -> tuple[_Expander, list[Term]]:
        """Expand a part of the text by itself."""
        inner = _Expander(self.text, self.others, self.bars, start)
        tree = inner.parse(start, end)
        terms = inner.expand(tree.args[0] if len(tree.args) == 1 else tree)
        self.removed += inner.removed
        return inner, terms

    def origin(self, node: Any) -> Origin:
        return Origin(self.text, node.origin.start + self.shift, node.origin.end + self.shift)

    def parse(self, start: int, end: int) -> Any:
        text = self.text
        # patsy has no '|', so it is shown each random term as a name of the same length.
        for first, bar in self.bars.items():
            if start <= first and bar.close <= end and (first > start or bar.close == end):
                text = text[:first] + "_" * (bar.close - first) + text[bar.close :]
        try:
            return parse_formula(text[start:end])
        except PatsyError as error:
            place = self.origin(error) if error.origin else Origin(self.text, start, end)
            raise FormulaError(error.message, place) from None
        except IndexError:  # From Python 3.12 a lone backslash gives no tokens at all.
            raise FormulaError("This holds no term.", Origin(self.text, start, end)) from None

    def merge(self, into: dict[Any, Term], terms: Iterable[Term], node: Any) -> dict[Any, Term]:
        for term in terms:
            known = into.setdefault(term.key, term)
            if term.effect and known.effect not in (None, term.effect):
                raise FormulaError(
                    f"The term {term.name} is both {known.effect} and {term.effect}. Keep one.",
                    self.origin(node),
                )
            if term.effect:
                into[term.key] = replace(known, effect=term.effect)
            if len(into) > limits.PARAMETERS or len(term.factors) > limits.INTERACTION_ORDER:
                raise FormulaError(
                    f"This expands past {limits.PARAMETERS:,} terms, or past interactions of "
                    f"{limits.INTERACTION_ORDER} factors. Limit the order, as in (a + b + c)**2.",
                    self.origin(node),
                )
        return into

    def product(self, terms: Sequence[Term], node: Any) -> Term:
        effects = sorted({term.effect for term in terms if term.effect})
        if len(effects) > 1:
            raise FormulaError(
                f"This interaction is both {effects[0]} and {effects[1]}. Put it inside one "
                f"wrapper, such as {effects[0]}(a:b).",
                self.origin(node),
            )
        factors = dict.fromkeys(factor for term in terms for factor in term.factors)
        return Term(tuple(factors), effects[0] if effects else None)

    def cross(self, left: Sequence[Term], right: Sequence[Term], node: Any) -> list[Term]:
        if not left or not right:
            raise FormulaError(
                "An intercept cannot interact with a term, nor can a random term.",
                self.origin(node),
            )
        products = (self.product((a, b), node) for a in left for b in right)
        return list(self.merge({}, products, node).values())

    def power(self, terms: list[Term], node: Any) -> list[Term]:
        exponent = node.args[1].token.extra if not node.args[1].args else ""
        if len(terms) == 1:
            raise FormulaError(
                f"In a formula '**' crosses terms, so this would be {terms[0].name} alone. For a "
                f"power, write I({terms[0].name}**{exponent or 2}).",
                self.origin(node),
            )
        if not (exponent.isdecimal() and int(exponent) > 0):
            raise FormulaError("'**' needs a positive whole number.", self.origin(node.args[1]))
        crossed, result = terms, list(terms)
        for _ in range(min(int(exponent), len(terms)) - 1):
            crossed = self.cross(terms, crossed, node)
            result += crossed
        return result

    def expand(self, node: Any) -> list[Term]:
        # A sum nests to the left, once for each term, so walk that side in a loop.
        chain = []
        while len(node.args) == 2 and node.type != "~":
            chain.append(node)
            node = node.args[0]
        terms = self.merge({}, self.leaf(node), node)
        for node in reversed(chain):
            operand = node.args[1]
            if node.type == "-":
                for term in self.subtracted(operand):
                    terms.pop(term.key, None)
                    self.removed += term.factors
            elif node.type == "+":
                self.merge(terms, self.expand(operand), operand)
            else:
                terms = self.merge({}, self.combine(list(terms.values()), node), node)
        return list(terms.values())

    def subtracted(self, node: Any) -> list[Term]:
        if node.type in ("ONE", "ZERO"):
            self.no_intercept = self.origin(node) if node.type == "ONE" else None
            return []
        inner = _Expander(self.text, self.others, self.bars, self.shift)
        terms = inner.expand(node)
        if inner.random or inner.no_intercept:
            raise FormulaError("Only fixed terms and 1 can be subtracted.", self.origin(node))
        return terms

    def random_term(self, start: int) -> None:
        bar = self.bars[start]
        place = Origin(self.text, start, bar.close)
        if not (self.text[start : bar.start].strip() and self.text[bar.end : bar.close].strip()):
            raise FormulaError("A random term needs effects and groups, as in (1 | g).", place)
        (left, terms), (right, groups) = (
            self.inside(start, bar.start),
            self.inside(bar.end, bar.close),
        )
        if left.random or right.random or any(term.effect for term in terms + groups):
            raise FormulaError(
                "A random term holds plain terms only. A wrapper goes around it: local(1 | g).",
                place,
            )
        if not groups or right.no_intercept or (left.no_intercept and not terms):
            raise FormulaError("A random term needs effects and groups, as in (1 | g).", place)
        correlated = bar.end - bar.start == len("|")
        self.random += [
            RandomTerm(tuple(terms), left.no_intercept is None, group.factors, correlated)
            for group in groups
        ]

    def combine(self, left: list[Term], node: Any) -> list[Term]:
        if node.type == "**":
            return self.power(left, node)
        right = self.expand(node.args[1])
        if node.type == "/":
            return left + self.cross([self.product(left, node)] if left else [], right, node)
        return (left + right if node.type == "*" else []) + self.cross(left, right, node)

    def leaf(self, node: Any) -> list[Term]:
        while node.type == "+":
            node = node.args[0]
            if len(node.args) == 2:
                return self.expand(node)
        if node.type in ("ONE", "ZERO") or (node.type == "-" and node.args[0].type == "ONE"):
            self.no_intercept = None if node.type == "ONE" else self.origin(node)
            return []
        if node.type != "PYTHON_EXPR":
            reason = (
                "'~' may appear once only." if node.type == "~" else "Put arithmetic in I(...)."
            )
            place = self.origin(node)
            raise FormulaError(f"This is not a term. {reason}{quoting_hint(place)}", place)
        origin = self.origin(node.token)
        code = node.token.extra
        if origin.start in self.bars and self.bars[origin.start].close == origin.end:
            self.random_term(origin.start)
            return []
        if code == ".":
            if not self.others:
                raise FormulaError(
                    "'.' stands for the other columns of `data`: it has none.", origin
                )
            return [Term((Expression(quote(name), origin),)) for name in self.others]
        if _WRAPPER_CALL.search(code) and (terms := self.wrapper(origin)) is not None:
            return terms
        return [Term((Expression(code, origin),))]

    def wrapper(self, origin: Origin) -> list[Term] | None:
        tokens = [
            (token, at.start + origin.start)
            for _, token, at in python_tokenize(origin.relevant_code())
        ]
        words = [token for token, _ in tokens]
        calls = [
            i for i, word in enumerate(words[:-1])
            if word in WRAPPERS and words[i + 1] == "(" and (i == 0 or words[i - 1] != ".")
        ]  # fmt: skip
        if not calls:
            return None
        effect, depth, start = words[calls[0]], 0, tokens[1][1] + 1
        for index, word in enumerate(words[1:], start=1):
            depth += (word in ("(", "[", "{")) - (word in (")", "]", "}"))
            if calls[0] or (depth == 0 and index < len(words) - 1):
                raise FormulaError(
                    f"{effect}() must wrap whole terms, as in {effect}(np.log(x)).", origin
                )
            if depth == 1 and word == ",":
                raise FormulaError(f"Join the terms in {effect}() with '+', not commas.", origin)
        if "~" in words[2:3] or len(words) == 3:
            raise FormulaError(f"{effect}() needs terms, such as {effect}(a + b).", origin)
        inner, terms = self.inside(start, tokens[-1][1])
        self.no_intercept = inner.no_intercept or self.no_intercept
        if other := {*(t.effect for t in terms), *(t.effect for t in inner.random)} - {
            None,
            effect,
        }:
            raise FormulaError(f"This is both {effect} and {other.pop()}. Keep one.", origin)
        self.random += [replace(term, effect=effect) for term in inner.random]
        return [replace(term, effect=effect) for term in terms]


def _response(expander: _Expander, node: Any) -> tuple[Expression, ...]:
    parts = []
    while node.type == "+" and len(node.args) == 2:
        parts.append(node.args[1])
        node = node.args[0]
    parts = [node, *reversed(parts)]
    for part in parts:
        random = part.origin.start + 1 in expander.bars or part.origin.start in expander.bars
        if part.type != "PYTHON_EXPR" or random or _WRAPPER_CALL.match(part.token.extra):
            raise FormulaError(
                "The left side must be the response, or count columns joined by '+'."
                + quoting_hint(expander.origin(part)),
                expander.origin(part),
            )
    return tuple(Expression(part.token.extra, expander.origin(part.token)) for part in parts)


@lru_cache(maxsize=256)
def _parse(text: str, others: tuple[str, ...]) -> Formula:
    expander = _Expander(text, others, scan(text))
    tree = expander.parse(0, len(text))
    response = _response(expander, tree.args[0]) if len(tree.args) == 2 else ()
    terms = tuple(expander.expand(tree.args[-1]))
    random = tuple(dict.fromkeys(expander.random))
    return Formula(text, response, terms, tuple(expander.removed), random, expander.no_intercept)


def parse(text: str, others: Iterable[str] = ()) -> Formula:
    """Parse a formula, or just its right side. `others` are the columns that '.' stands for."""
    if not isinstance(text, str):
        raise TypeError(f"A formula is a string such as 'y ~ x', not a {type(text).__name__}.")
    if len(text) > limits.FORMULA_CHARACTERS:
        raise ValueError(
            f"The formula has {len(text):,} characters; the limit is "
            f"{limits.FORMULA_CHARACTERS:,}. Use '.' to stand for many columns."
        )
    text = re.sub(r"\s", " ", text).strip() or "1"
    if not _LONE_DOT.search(text):
        return _parse(text, ())
    others = tuple(others)
    formula = _parse(text, others)
    if not (groups := {group.code for term in formula.random for group in term.groups}):
        return formula
    return _parse(text, tuple(n for n in others if groups.isdisjoint((quote(n), f"C({quote(n)})"))))


def has_random_terms(text: str) -> bool:
    """Tell whether a formula has a term such as (1 | g)."""
    return bool(parse(text, _STAND_INS).random)


def parse_response(text: str) -> tuple[Expression, ...]:
    """Return the left side of a formula, which must have one."""
    response = parse(text, _STAND_INS).response
    if not response:
        raise FormulaError(
            "The formula needs a response, as in 'y ~ x'.", Origin(text, 0, len(text))
        )
    return response
