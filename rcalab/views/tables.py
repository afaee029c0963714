"""Export of tables: CSV at full precision, and rounded Markdown and LaTeX."""

import re
from pathlib import Path
from typing import Literal

import pandas as pd

from rcalab.analysis.results import Results
from rcalab.analysis.table import Table, write_csv
from rcalab.errors import InputError
from rcalab.files import write_text
from rcalab.paths import VariantPaths

LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "–": "--",
        # At the start of a row, these two would be parsed as options of the preceding line break.
        "[": "{[}",
        "*": "{*}",
    }
)
MARKDOWN_SPECIAL_CHARACTER = re.compile(r"[\\`*_$<>|~&]|(?<=\])\(")
PORTABLE_FILE_NAME = re.compile(r"\w[\w .-]*")


def get_export_path(results: Results, kind: Literal["figures", "tables", "replays"], name: str) -> Path:
    """Return the path of `name`, without a suffix, in the `kind` directory of `results.folder`."""
    if results.folder is None:
        raise InputError(f"results.folder is None, so {name!r} cannot be saved. Set it to a directory.")
    if not PORTABLE_FILE_NAME.fullmatch(name):
        raise InputError(f"name={name!r} is not a portable file name. Use letters, digits, '_' and '-'.")
    paths = VariantPaths(Path(results.folder))
    directories = {"figures": paths.figures, "tables": paths.tables, "replays": paths.replays}
    return directories[kind] / name


def save(frame: pd.DataFrame, results: Results, name: str) -> Table:
    """Write `frame` to tables/`name`.{csv,md,tex} in `results.folder`, and return it as a Table for display."""
    stem = get_export_path(results, "tables", name)
    caveat = frame.attrs.get("caveat", results.caveat)
    table = Table(pd.DataFrame(frame).copy()).captioned(caveat).set_display_names(results.list_display_names())
    write_csv(Path(f"{stem}.csv"), table.flatten_index(), caveat)
    cells = table.readable()
    header, *rows = ([" ".join(cell.split()) for cell in row] for row in (cells.columns, *cells.to_numpy()))
    write_text(Path(f"{stem}.md"), _render_markdown(header, rows, caveat))
    write_text(Path(f"{stem}.tex"), _render_latex(header, rows, caveat))
    return table


def _render_markdown(header: list[str], rows: list[list[str]], caveat: str) -> str:
    separator = ["---"] * len(header)
    lines = [f"| {' | '.join(map(_escape_markdown, row))} |" for row in (header, separator, *rows)]
    if caveat:
        lines += ["", _escape_markdown(caveat)]
    return "\n".join(lines) + "\n"


def _escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", text)


def _render_latex(header: list[str], rows: list[list[str]], caveat: str) -> str:
    def format_row(row: list[str]) -> str:
        return " & ".join(cell.translate(LATEX_ESCAPES) for cell in row) + r" \\"

    alignment = "l" * max(1, len(header))
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}. A table wider than the line is scaled to fit.",
        r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        format_row(header),
        r"\midrule",
        *map(format_row, rows),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    if caveat:
        lines.append(rf"\par\smallskip\noindent{{\footnotesize {caveat.translate(LATEX_ESCAPES)}\par}}")
    return "\n".join(lines) + "\n"
