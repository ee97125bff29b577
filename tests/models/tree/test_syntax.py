import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catglm import Tree

LABELS = (
    st.text(max_size=4)
    | st.text("ab (),'\"\\[]\n", max_size=5)
    | st.sampled_from(["[reference]", "don't know", "1.50"])
)


@st.composite
def trees(draw):
    items = draw(st.lists(LABELS, min_size=2, max_size=9, unique=True))
    names = draw(st.lists(LABELS, max_size=4, unique=True))
    while len(items) > 1:
        start = draw(st.integers(0, len(items) - 2))
        stop = draw(st.integers(start + 2, len(items)))
        ratio = draw(st.sampled_from([None, None, "cumulative"]))
        items[start:stop] = [Tree(items[start:stop], names.pop() if names else None, ratio)]
    return items[0]


@settings(max_examples=400)
@given(trees())
def test_text_parses_back(tree):
    assert Tree.parse(str(tree)) == tree
    assert hash(eval(repr(tree))) == hash(tree)


@settings(max_examples=1500)
@given(
    st.lists(
        st.sampled_from([*"(((),,ab1 '\"\\\n\x00", "[reference]", "\\x", "\\u12", "é", "c,d)"]),
        max_size=12,
    )
)
def test_fuzzed_text_parses_or_gets_a_clear_error(pieces):
    try:
        tree = Tree.parse("".join(pieces))
    except ValueError as error:
        assert str(error).endswith("^") or "repeats" in str(error)
    else:
        assert Tree.parse(str(tree)) == tree


def test_labels_and_names():
    tree = Tree.parse(
        """( très bien , (don't know, "a, (b)"), top group('x', (1, 2.5)), node1(p, q))"""
    )
    assert tree.leaves == ("très bien", "don't know", "a, (b)", "x", "1", "2.5", "p", "q")
    assert list(tree.nodes) == ["root", "node2", "top group", "node3", "node1"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        tree.name = "other"


def test_drawing():
    assert (
        Tree.parse("(m(a, b), c)").draw({"m": "note"})
        == "root\n+-- m  note\n|   +-- a\n|   +-- b\n+-- c"
    )


@pytest.mark.parametrize(
    ("text", "message", "column"),
    [
        ("(a, (b, c)", "never closed", 0),
        ("(a,, b)", "category", 3),
        ("(a, b))", "follows", 6),
        ("(a, m(b))", "'m' has the one child 'b'", 5),
        ("(a, 'b)", "quote", 4),
        ("a, b", "in brackets", 0),
        ("((a, b) c, d)", "','", 8),
    ],
)
def test_syntax_errors_show_a_caret(text, message, column):
    with pytest.raises(ValueError, match=message) as caught:
        Tree.parse(text)
    assert str(caught.value).splitlines()[-2:] == ["    " + text, "    " + " " * column + "^"]


def test_depth():
    def comb(depth):
        return "".join(f"({i}, " for i in range(depth)) + "end" + ")" * depth

    assert str(Tree.parse(comb(100))) == comb(100)
    assert Tree.parse(comb(100)) == Tree.parse(comb(100))
    with pytest.raises(ValueError, match="more than 100 deep"):
        Tree.parse(comb(5000))


def test_posets():
    pairs = [("none", "a"), ("none", "b"), ("a", "both"), ("b", "both"), ("none", "both")]
    assert str(Tree.from_poset(pairs)) == "[cumulative](none, [reference](a, b), both)"
    assert (
        str(Tree.from_poset([(1, 2), (3, 4)], ["other"]))
        == "[reference]([cumulative](1, 2), [cumulative](3, 4), other)"
    )
    with pytest.raises(ValueError, match="cycle, a < b < c < a"):
        Tree.from_poset([("a", "b"), ("b", "c"), ("c", "a")])
