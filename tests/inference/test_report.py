import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catglm import catglm
from catglm.inference.report import EscapedFrame, Report, Section, spreadsheet_text

LABELS = ["=1+1", "<b>mid</b>", "a_b & 5%"]


@pytest.fixture
def fit(t):
    return catglm("y ~ local(g)", t.assign(y=t.y.cat.rename_categories(LABELS)))


def cells(text):
    return [cell for row in csv.reader(io.StringIO(text, newline="")) for cell in row]


def test_labels_stay_text_in_each_table_of_a_summary(fit):
    for table in fit.summary().tables:
        assert "&lt;b&gt;mid" in table._repr_html_()
        assert "<b>" not in table.as_html()
        assert r"\textless{}b\textgreater{}mid" in table.as_latex_tabular()
    assert "'=1+1 < <b>mid</b> < a_b & 5%" in cells(fit.summary().tables[0].as_csv())
    assert fit.summary().tables[1].data[1][0] == "Intercept[=1+1]"


def test_labels_stay_text_in_frames(fit):
    facts, estimates = fit.summary2().tables
    assert "'=1+1 < <b>mid</b> < a_b & 5%" in cells(facts.to_csv())
    assert r"a\_b \& 5\%" in facts.to_latex()
    assert "<b>" not in estimates.to_html()
    back = pd.read_csv(io.StringIO(estimates.to_csv()), index_col=0)
    assert back["Coef."].tolist() == pytest.approx(fit.params.tolist())


def test_every_level_of_a_frame_is_escaped():
    index = pd.MultiIndex.from_tuples([("=a", "@b")], names=["+c", None])
    text = EscapedFrame([["-d", -1.5]], index, ["=e", "f"]).to_csv()
    assert cells(text) == ["'+c", "", "'=e", "f", "'=a", "'@b", "'-d", "-1.5"]


@pytest.mark.parametrize("number", ["-1.0986", "-3.20e-05", "-inf", "+2", "<0.0001"])
def test_numbers_stay_numbers(number):
    assert spreadsheet_text(number) == number


@given(st.text("=+-@ \t\r,\"'a(", min_size=1))
def test_a_label_is_one_cell_and_never_a_formula(label):
    key, read = cells(Report("", [Section("facts", [["key", label]])]).as_csv())
    assert key == "key"
    assert read in (label, f"'{label}")
    assert not read.lstrip().startswith(tuple("=+-@"))
