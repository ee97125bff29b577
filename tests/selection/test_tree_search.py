import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catglm import load, search_tree
from catglm.selection.splits import clustered_splits, every_split, is_run, joined, rearrangements


@pytest.mark.parametrize(
    ("count", "ordered", "size"), [(5, False, 171), (6, False, 813), (7, True, 219), (8, True, 466)]
)
def test_every_split_is_listed_once(count, ordered, size):
    # Each group of k categories has Bell(k) - 1 splits, or 2 ** (k - 1) - 1 into runs.
    assert len(set(every_split(count, ordered, size))) == size
    assert every_split(count, ordered, size - 1) is None


@given(st.integers(2, 6), st.booleans(), st.integers(0, 99))
def test_clustering_and_rearranging_leave_no_group_without_a_split(count, ordered, seed):
    rng = np.random.default_rng(seed)
    splits = clustered_splits(rng.normal(size=(count, 2)), rng.uniform(1, 3, count), ordered)
    best = {joined(split): split for split in splits}
    assert tuple(range(count)) in best
    assert not ordered or all(map(is_run, best))
    valid = set(every_split(count, False, 1000))
    for split in splits:
        for move in [[split], *rearrangements(split, best.__getitem__)]:
            assert valid.issuperset(move)
            assert joined(move[0]) == joined(split)
            known = {*best, *map(joined, move)}
            assert all(len(child) == 1 or child in known for new in move for child in new)


def six_categories():
    """Draw from a tree whose cousins have like covariates, and whose siblings do not."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 900))
    top, middle, low = rng.logistic(size=x.shape) < x * [[1], [1], [2.5]]
    y = np.where(top, np.where(low, "a", "e"), np.take(list("bfcd"), 2 * middle + ~low))
    return pd.DataFrame({"y": y, "p": x[0], "q": x[1], "r": x[2]})


def test_the_search_reaches_past_the_clustering():
    rows = six_categories()
    ranked, grown = (search_tree("y ~ p + q + r", rows, cdfs="logit", budget=b) for b in (41, 15))
    # With budget=813, which searches every split in full.
    assert [ranked.bic, grown.bic] == pytest.approx([2393.3699] * 2, abs=1e-3)
    assert ranked.search_path.attrs["coverage"] == "all trees"
    ranked.save(file := io.BytesIO())
    text = " ".join(str(load(io.BytesIO(file.getvalue())).summary()).split())
    assert "partial: it fitted one model to all 813 splits" in text
    assert "300 of the possible splits" in " ".join(str(grown.summary()).split())


def test_a_complete_search_is_not_called_partial(t):
    assert "partial" not in str(search_tree("y ~ g", t, cdfs="logit").summary())
