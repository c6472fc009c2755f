"""Tables for the terminal, notebooks and papers. Whatever a user named stays text in every format."""

import csv
import html
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {special: "\\" + special for special in "&%$#_{}"}


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """Plain text: the first `labels` columns to the left, the numbers to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.ljust(width) if index < labels else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return "  ".join(padded).rstrip()

    return "\n".join([line(header), line(["-" * width for width in widths]), *map(line, rows)])


def with_error(estimate: float, mcse: float) -> str:
    """ "estimate (MCSE)", to the second significant digit of the MCSE."""
    if math.isnan(estimate):
        return "n/a"
    if not 0 < mcse < math.inf:
        return f"{estimate:z.4g} ({'0' if mcse == 0 else 'n/a'})"
    places = 1 - math.floor(math.log10(mcse))
    if not -3 <= places <= 8:
        return f"{estimate:.3e} ({mcse:.1e})"
    return f"{estimate:z.{max(places, 0)}f} ({mcse:.{max(places, 0)}f})"


def inert(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return "'" + text if re.match(r"\s*[=+\-@]|[\t\r]", text) and not re.fullmatch(r"-[\d.e+-]+", text) else text


def _cell(record: dict[str, Any]) -> str:
    if "count" in record:
        return f"{record['count']:,}"
    return with_error(record["estimate"], record["mcse"]) if "mcse" in record else f"{record['estimate']:z.6g}"


@dataclass(frozen=True)
class Table:
    """Tidy records, shown with one column for each value of the field `across`.

    A record holds labels, and then either a `count`, or an `estimate` and perhaps its `mcse`.
    """

    records: list[dict[str, Any]]
    across: str
    notes: tuple[str, ...] = ()

    def _layout(self) -> tuple[list[str], list[list[str]], int]:
        labels = [name for name in self.records[0] if name not in (self.across, "estimate", "mcse", "count")]
        columns = list(dict.fromkeys(record[self.across] for record in self.records))
        rows: dict[tuple[str, ...], dict[str, str]] = {}
        for record in self.records:
            rows.setdefault(tuple(str(record[name]) for name in labels), {})[record[self.across]] = _cell(record)
        body = [[*key, *(cells.get(column, "n/a") for column in columns)] for key, cells in rows.items()]
        return [*labels, *map(str, columns)], body, len(labels)

    def __repr__(self) -> str:
        return "\n".join([aligned(*self._layout()), *(f"Note: {note}" for note in self.notes)])

    def to_frame(self, backend: str = "pandas") -> Any:
        """The records, with numbers as numbers, in a "pandas", "polars" or "pyarrow" frame."""
        import narwhals

        columns = {name: [record[name] for record in self.records] for name in self.records[0]}
        try:
            return narwhals.from_dict(columns, backend=backend).to_native()  # type: ignore[arg-type]
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(f"to_frame needs {backend}: pip install {backend}") from error

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        header, body, labels = self._layout()
        buffer = io.StringIO()
        rows = ([*map(inert, row[:labels]), *row[labels:]] for row in body)
        csv.writer(buffer, lineterminator="\n").writerows([list(map(inert, header)), *rows])
        return _written(buffer.getvalue(), path)

    def to_markdown(self, path: str | PathLike[str] | None = None) -> str:
        header, body, labels = self._layout()

        def escaped(text: str) -> str:
            return re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", html.escape(" ".join(text.splitlines()), quote=False))

        lines = ["| " + " | ".join(map(escaped, row)) + " |" for row in (header, *body)]
        lines.insert(1, "|" + "---|" * labels + "--:|" * (len(header) - labels))
        return _written("\n".join([*lines, *(f"\nNote: {escaped(note)}" for note in self.notes)]) + "\n", path)

    def to_latex(self, path: str | PathLike[str] | None = None) -> str:
        """A `tabular` that needs no package."""
        header, body, labels = self._layout()
        table = str.maketrans(_LATEX)
        top, *rows = (" & ".join(cell.translate(table) for cell in row) + r" \\" for row in (header, *body))
        begin = rf"\begin{{tabular}}{{{'l' * labels}{'r' * (len(header) - labels)}}}"
        notes = (f"\nNote: {note.translate(table)}" for note in self.notes)
        lines = [begin, r"\hline", top, r"\hline", *rows, r"\hline", r"\end{tabular}", *notes]
        return _written("\n".join(lines) + "\n", path)

    def _repr_html_(self) -> str:
        header, body, _ = self._layout()
        rows = (
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for tag, row in [("th", header), *(("td", row) for row in body)]
        )
        notes = "".join(f"<p>Note: {html.escape(note)}</p>" for note in self.notes)
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{"".join(rows)}</table>{notes}</div>'


def _written(text: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
