"""What a column's cells mean: numbers, a category, or an error that names the cell."""

import unicodedata
from collections.abc import Collection

import numpy as np

from jaxreg.base.named import Coded
from jaxreg.cli.spelling import DATE, QUANTITY, TRUTH, Spelling

_MOST_LEVELS = 50


def cell(name: str, row: int) -> str:
    return f"Column {name!r}, data row {row + 1:,},"


def is_missing(column: np.ndarray | Coded) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Coded) else np.isnan(column)


def as_category(texts: np.ndarray, spelling: Spelling, known: Collection[str] = ()) -> Coded:
    """Sorted levels, so that the order of the rows does not choose the baseline. A `known` level is never missing."""
    cells = [unicodedata.normalize("NFC", text.strip()) for text in texts.tolist()]
    levels = tuple(sorted(set(cells) - (set(spelling.missing) - set(known))))
    codes = {level: code for code, level in enumerate(levels)}
    return Coded(levels, np.fromiter((codes.get(text, -1) for text in cells), np.int32, len(cells)))


def as_values(name: str, column: np.ndarray, spelling: Spelling, *, may_be_category: bool) -> np.ndarray | Coded:
    if column.dtype == object:
        coded = as_category(column, spelling)
        truths = [TRUTH.get(level.casefold()) for level in coded.levels]
        numbers = truths if None not in truths else [spelling.number(level) for level in coded.levels]
        if None in numbers:
            _require_category(name, coded, np.array([number is None for number in numbers]), may_be_category)
            return coded
        column = np.array([*numbers, np.nan], float)[coded.codes]
    if (infinite := np.isinf(column)).any():
        raise ValueError(f"{cell(name, int(infinite.argmax()))} is infinite.")
    return column


def _require_category(name: str, coded: Coded, is_word: np.ndarray, may_be_category: bool) -> None:
    """Raise unless the column is plainly a category: a few words, repeated, and no numbers."""
    words = np.append(is_word, False)[coded.codes]
    row, present = int(words.argmax()), int((coded.codes >= 0).sum())
    word = coded.levels[coded.codes[row]]
    leave = f"leave it out with --exclude {name!r}" if may_be_category else ""
    declare = f" If the column is a category, pass --category {name!r}; or {leave}." if may_be_category else ""
    if is_word.all() and DATE.fullmatch(word):
        raise ValueError(
            f"Column {name!r} holds dates or times, such as {word!r}. Convert them to numbers, such as days since a "
            f"start.{declare}"
        )
    if QUANTITY.fullmatch(word):
        raise ValueError(
            f"{cell(name, row)} has {word!r}, which is not a plain number. Remove any unit. For marks inside "
            f"numbers, say which is the decimal one: --decimal point or --decimal comma.{declare}"
        )
    if 2 * words.sum() > present and not is_word.all() and may_be_category:
        row = int((~words & (coded.codes >= 0)).argmax())
        raise ValueError(
            f"{cell(name, row)} has the number {coded.levels[coded.codes[row]]!r} among text such as {word!r}.{declare}"
        )
    if not (is_word.all() and may_be_category):
        raise ValueError(
            f"{cell(name, row)} has {word[:60]!r} where a number is needed. Correct it, or pass it to --na if it "
            f"marks a missing value.{declare}"
        )
    if len(coded.levels) > min(_MOST_LEVELS, present / 2):
        raise ValueError(
            f"Column {name!r} holds free text or identifiers, such as {word[:60]!r}: {len(coded.levels):,} different "
            f"values in {present:,} rows.{declare}"
        )
