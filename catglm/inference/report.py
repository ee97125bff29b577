"""A printed report: facts, tables and notes, as text, HTML or LaTeX. Labels always stay text."""

from __future__ import annotations

import csv
import html
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from catglm.inference.specification import Specification

Cells = Sequence[Sequence[str]]

_WIDTH = 88
_MOST_MEMBERS = 5
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)  # fmt: skip
# A spreadsheet runs a cell that starts with one of these signs, unless it is a plain number.
_SPREADSHEET_FORMULA = re.compile(r"(?![+-](\d+\.?\d*(e[+-]?\d+)?|inf)$)\s*[=+\-@]")


class Section(NamedTuple):
    """Rows of cells under a title.

    `kind` is "facts" (label and value), "table" (a header row first; a row with one cell is a
    subheading), "notes" (paragraphs) or "drawing" (lines to keep as they are).
    """

    kind: str
    rows: Cells
    title: str = ""


def number(value: float, digits: int = 4) -> str:
    """Format a number to fixed decimals, unless that would hide it."""
    plain = value == 0 or not np.isfinite(value) or 10.0 ** (1 - digits) <= abs(value) < 1e6
    return f"{value:.{digits}f}" if plain else f"{value:.{digits - 2}e}"


def pvalue_text(value: float) -> str:
    """Format a p-value."""
    return "<0.0001" if value < 1e-4 else f"{value:.4f}"


def spreadsheet_text(cell: object) -> object:
    """Mark a label as text, with a leading apostrophe, if a spreadsheet would run it."""
    return f"'{cell}" if isinstance(cell, str) and _SPREADSHEET_FORMULA.match(cell) else cell


def latex_text(label: str) -> str:
    """Escape a label for LaTeX."""
    return label.translate(_LATEX)


def child_labels(
    specification: Specification, node: str | None, children: Iterable[Any]
) -> dict[Any, str]:
    """Put a node's children in words. One that is itself a node is named by its members."""
    labels = {child: str(child) for child in children}
    if node is None:
        return labels
    names = np.array([str(category) for category in specification.response.categories])
    members = specification.members(node)
    leaves = set(names[(members >= 0) & (np.bincount(members + 1)[members + 1] == 1)])
    for child in (child for child in labels if labels[child] not in leaves):
        shown = list(names[specification.members(child) >= 0])
        if len(shown) > _MOST_MEMBERS:
            shown[_MOST_MEMBERS - 1 :] = [f"{len(shown) - _MOST_MEMBERS + 1:,} more"]
        labels[child] = f"{{{', '.join(shown)}}}"
    return labels


def _df_text(df: float) -> str:
    return f"{df:,.0f}" if df >= 100 else f"{df:.3g}"


# How each column of an estimate table is printed, in the order of printing.
_FORMATS: dict[str, Callable[[float], str]] = {
    "estimate": number,
    "se": number,
    "z": "{:.2f}".format,
    "df": _df_text,
    "pvalue": pvalue_text,
    "lower": number,
    "upper": number,
    "fmi": "{:.3f}".format,
}


def column_titles(alpha: float, label: str, use_t: bool) -> dict[str, str]:
    """Return the printed name of each column of an estimate table."""
    ratio = "t" if use_t else "z"
    titles = {"estimate": label, "se": "std err", "z": ratio, "pvalue": f"P>|{ratio}|"}
    limits = {"lower": f"[{alpha / 2:g}", "upper": f"{1 - alpha / 2:g}]"}
    return {name: name for name in _FORMATS} | titles | limits


def _cells(table: pd.DataFrame, name: str) -> list[str]:
    """Format a column. A test that does not apply to an estimate with an error is left blank."""
    if name not in table:
        return [""] * len(table)
    untested = table[name].isna() & table["se"].notna() if name in ("z", "pvalue") else None
    cells = np.array([_FORMATS[name](value) for value in table[name]], object)
    return (cells if untested is None else np.where(untested, "", cells)).tolist()


def estimate_section(
    blocks: Iterable[tuple[str, pd.DataFrame]], alpha: float, label: str = "coef", title: str = ""
) -> Section:
    """Lay out estimate tables as one, each under its heading if that is not empty.

    A column that no block has is left out. With a column `df`, the ratios are called t.
    """
    blocks = [(heading, table) for heading, table in blocks if len(table)]
    names = [name for name in _FORMATS if any(name in table for _, table in blocks)]
    titles = column_titles(alpha, label, "df" in names)
    rows = [["", *(titles[name] for name in names)]] if blocks else []
    for heading, table in blocks:
        columns = [_cells(table, name) for name in names]
        rows += [[heading]] * bool(heading)
        rows += map(list, zip(map(str, table.index), *columns))
    return Section("table", rows, title)


def _indented(rows: Cells) -> Cells:
    grouped = any(len(row) == 1 for row in rows)
    return [["  " * grouped + row[0], *row[1:]] if len(row) > 1 else row for row in rows]


def _column_widths(rows: Cells) -> list[int]:
    return [max(map(len, column)) + 2 for column in zip(*(row for row in rows if len(row) > 1))]


def _text_table(rows: Cells, width: int) -> Iterator[str]:
    cells = _indented(rows)
    widths = _column_widths(cells)
    spare = width - sum(widths)
    widths = [size + spare // len(widths) for size in widths]
    widths[0] += spare % len(widths)
    for position, row in enumerate(cells):
        yield (row[0].ljust(widths[0]) + "".join(map(str.rjust, row[1:], widths[1:]))).rstrip()
        if not position:
            yield "-" * width


def _text(section: Section, width: int) -> Iterator[str]:
    if section.title:
        yield section.title
    if section.kind == "table":
        yield from _text_table(section.rows, width)
    elif section.kind == "drawing":
        yield from (row[0] for row in section.rows)
    else:
        indent = max(len(row[0]) + 3 for row in section.rows) if section.kind == "facts" else 0
        for row in section.rows:
            first = f"{row[0]}:".ljust(indent) if indent else ""
            yield textwrap.fill(
                row[-1],
                _WIDTH,
                initial_indent=first,
                subsequent_indent=" " * (indent or 2),
                break_on_hyphens=False,
            )


def _html(section: Section) -> str:
    rows = [
        [html.escape(cell).replace("$", "<span>$</span>") for cell in row] for row in section.rows
    ]
    title = f"<h4>{html.escape(section.title)}</h4>" if section.title else ""
    if section.kind == "notes":
        return title + "".join(f"<p>{row[0]}</p>" for row in rows)
    if section.kind == "drawing":
        return title + "<pre>" + "\n".join(row[0] for row in rows) + "</pre>"
    left, lines = ' style="text-align:left"', []
    for position, row in enumerate(rows):
        tag = "th" if section.kind == "table" and not position else "td"
        align = left if section.kind == "facts" else ' style="text-align:right"'
        first = (
            f'<th colspan="{len(rows[0])}"{left}><em>{row[0]}</em></th>'
            if len(row) == 1
            else f"<td{left}>{row[0]}</td>"
        )
        lines.append(
            f"<tr>{first}{''.join(f'<{tag}{align}>{cell}</{tag}>' for cell in row[1:])}</tr>"
        )
    return title + "<table>\n" + "\n".join(lines) + "\n</table>"


def _latex(section: Section) -> str:
    rows = [[latex_text(cell) for cell in row] for row in section.rows]
    title = f"\\noindent\\textbf{{{latex_text(section.title)}}}\n\n" if section.title else ""
    if section.kind == "notes":
        return title + "\n\n".join(f"\\noindent {row[0]}" for row in rows)
    if section.kind == "drawing":
        rows = [[f"\\texttt{{{row[0].replace(' ', '~')}}}"] for row in rows]
    count = len(rows[0])
    lines = [
        (
            " & ".join(row)
            if len(row) == count
            else f"\\multicolumn{{{count}}}{{l}}{{\\emph{{{row[0]}}}}}"
        )
        + r" \\"
        for row in rows
    ]
    if section.kind == "table":
        lines = [r"\hline", lines[0], r"\hline", *lines[1:], r"\hline"]
    columns = r"lp{0.7\linewidth}" if section.kind == "facts" else "l" + "r" * (count - 1)
    return "\n".join(
        [f"{title}\\noindent\\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}"]
    )


def _csv(section: Section) -> str:
    text = io.StringIO()
    # With this terminator the writer quotes both kinds of line break inside a label.
    csv.writer(text, lineterminator="\r\n").writerows(
        map(spreadsheet_text, row) for row in section.rows
    )
    return text.getvalue().replace("\r\n", "\n")


class EscapedTable(SimpleTable):
    """A SimpleTable whose cells stay text: statsmodels' own renderers do not escape them."""

    def _section(self) -> Section:
        rows = [[str(cell) for cell in row] for row in self.data]
        return Section("facts" if rows[0][0] else "table", rows)

    def as_html(self, **formats: object) -> str:
        """Return an HTML table."""
        return _html(self._section())

    def as_latex_tabular(self, center: bool = True, **formats: object) -> str:
        """Return a LaTeX tabular."""
        tabular = _latex(self._section())
        return f"\\begin{{center}}\n{tabular}\n\\end{{center}}" if center else tabular

    def as_csv(self, **formats: object) -> str:
        """Return comma-separated values."""
        return _csv(self._section())


class EscapedFrame(pd.DataFrame):
    """A DataFrame whose labels stay text in CSV and LaTeX, as pandas keeps them in HTML."""

    @property
    def _constructor(self) -> type[EscapedFrame]:
        return EscapedFrame

    def _mapped(self, escape: Callable[[Any], object]) -> pd.DataFrame:
        frame = pd.DataFrame(self).map(escape).rename(index=escape, columns=escape)
        return frame.rename_axis(index=escape, columns=escape)

    def to_csv(self, *arguments: Any, **options: Any) -> str | None:
        """Write CSV as pandas does, with no cell that a spreadsheet would run."""
        return self._mapped(spreadsheet_text).to_csv(*arguments, **options)

    def to_excel(self, *arguments: Any, **options: Any) -> None:
        """Write a workbook as pandas does, with no cell that a spreadsheet would run."""
        # A workbook's cells have types, and pandas' writers make a formula only of a leading "=".
        frame = self._mapped(lambda c: spreadsheet_text(c) if str(c).startswith("=") else c)
        frame.to_excel(*arguments, **options)

    def to_latex(self, *arguments: Any, escape: bool = True, **options: Any) -> str | None:
        """Write LaTeX as pandas does, but escaped by default."""
        frame = self._mapped(lambda c: latex_text(c) if escape and isinstance(c, str) else c)
        return frame.to_latex(*arguments, escape=False, **options)


class Report(Summary):
    """A statsmodels summary that prints as text, and displays as HTML in notebooks."""

    def __init__(self, title: str, sections: Sequence[Section]) -> None:
        self.title = title
        self.sections = [section for section in sections if section.rows]

    @cached_property
    def tables(self) -> list[SimpleTable] | list[pd.DataFrame]:
        """The facts and tables, as SimpleTables, or as DataFrames from `summary2`."""
        return [
            EscapedTable([row for row in section.rows if len(row) > 1])
            for section in self.sections
            if section.kind in ("facts", "table")
        ]

    def as_text(self) -> str:
        """Return plain text."""
        tables = (section.rows for section in self.sections if section.kind == "table")
        width = max([_WIDTH, *(sum(_column_widths(_indented(rows))) for rows in tables)])
        lines = [self.title.center(width).rstrip()]
        for section in self.sections:
            rule = "=" if section.title or len(lines) == 1 else "-"
            lines += [rule * width, *_text(section, width)]
        return "\n".join([*lines, "=" * width])

    def as_html(self) -> str:
        """Return an HTML fragment."""
        return "\n".join(
            [f"<div><h3>{html.escape(self.title)}</h3>", *map(_html, self.sections), "</div>"]
        )

    def as_latex(self) -> str:
        """Return a LaTeX fragment that needs no packages."""
        title = f"\\noindent\\textbf{{{latex_text(self.title)}}}"
        return "\n\n\\medskip\n".join([title, *map(_latex, self.sections)])

    def as_csv(self) -> str:
        """Return comma-separated values."""
        return "".join(map(_csv, self.sections))

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes at the end."""
        self.sections.append(Section("notes", [[text] for text in etext]))

    def __repr__(self) -> str:
        return self.as_text()


class Reportable:
    """An object that prints and displays as its summary."""

    def summary(self) -> Report:
        """Return the report."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
