"""Run every example in the README, the docs and the docstrings.

As a script, this rewrites the `text` blocks that show the examples' output.
"""

import contextlib
import doctest
import io
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from catglm import api
from catglm.models.tree import partition
from catglm.selection import path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?s)(```python\n(.*?)```\n)(\n```text\n.*?```\n)?")


def with_output(page):
    """Return the page with each output block filled by running the example before it."""
    names = {}

    def run(match):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(match[2], str(page), "exec"), names)
        plt.close("all")
        lines = "".join(line.rstrip() + "\n" for line in output.getvalue().splitlines())
        return match[1] + f"\n```text\n{lines}```\n" * bool(match[3])

    wide = pd.option_context("display.width", 120, "display.max_columns", 20)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), wide:
        return EXAMPLE.sub(run, page.read_text(encoding="utf-8"))


@pytest.mark.filterwarnings("ignore::FutureWarning:statsmodels")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")],
    ids=lambda page: page.name,
)
def test_examples_run_and_print_what_is_shown(page):
    assert with_output(page) == page.read_text(encoding="utf-8")


@pytest.mark.parametrize("module", [api, partition, path])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_output(page), encoding="utf-8")
