"""Where a text file's table starts, and what separates its cells.

DuckDB's sniffer passes over rows that do not suit its guess. So the layout is settled here, from the first lines
and a name that the header must have, and DuckDB then holds every row to it.
"""

import csv
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

SEPARATORS = ",;\t|"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*")


class Layout(NamedTuple):
    separator: str
    header: list[str]
    skip: int  # The records down to the header, and the header itself.
    titles: int  # Those above the header that are not blank.
    sample: list[list[str]]


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def find_layout(lines: Sequence[str], anchors: Collection[str], chosen_separator: str | None) -> Layout:
    """The header is the row with most of the `anchors`, and then the fullest."""
    wanted = set(map(folded, anchors))
    candidates = [_best_header(lines, wanted, separator) for separator in chosen_separator or SEPARATORS]
    merit, layout = max(candidates, key=lambda candidate: candidate[0])
    # Spaces also stand inside names, so they separate only where nothing else does.
    if chosen_separator is None and not merit[0]:
        spaced_merit, spaced = _best_header(lines, wanted, " ")
        if (
            spaced_merit[0]
            and 2 * spaced_merit[-1] > len(spaced.sample)
            and not set(SEPARATORS) & set("".join(spaced.header))
        ):
            return spaced
    return layout


def _best_header(lines: Sequence[str], wanted: set[str], separator: str) -> tuple[tuple[int, ...], Layout]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows = [[cell.strip() for cell in row] for row in reader]
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(count for count in filled if count)[sum(map(bool, filled)) // 2]
    full = [index for index, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2))]
    # Below a full row with numbers in it, the data have begun: a name there is a value.
    last = next(
        (index for index in full if filled[index] >= usual and any(map(_NUMBER.fullmatch, rows[index]))), len(rows)
    )
    merits = [
        (len(wanted.intersection(map(folded, row))), count)
        for row, count in zip(rows[: last + 1], filled, strict=False)
    ]
    at = max(range(len(merits)), key=merits.__getitem__)
    if not merits[at][0] or (at == last and full[0] < at and filled[full[0]] >= filled[at]):
        at = full[0]
    header, sample = rows[at], [row for row in rows[at + 1 :] if any(row)]
    while not header[-1] and not any(any(row[len(header) - 1 :]) for row in sample):
        header = header[:-1]
    if _has_row_names(header, sample):
        header = ["", *header]
    agreeing = sum(len(row) == len(header) for row in sample)
    return (*merits[at], agreeing), Layout(separator, header, at + 1, sum(map(bool, filled[:at])), sample)


def _has_row_names(header: list[str], sample: list[list[str]]) -> bool:
    """R's write.table numbers the rows, and gives that column no cell in the header."""
    return len(sample) > 1 and all(
        len(row) == len(header) + 1 and row[-1] and row[0] == str(number) for number, row in enumerate(sample, 1)
    )
