"""How people write numbers, dates and missing values."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

MISSING = ("NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
TRUTH = {"false": 0.0, "true": 1.0}

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d\d?\2\d{{1,4}}|\d{{4}}[-/]\d\d|\d\d?/\d{{4}}|\d\d?:\d\d(:\d\d)?"
    rf"|(\d\d?\.?[ -])?{_MONTH}[ -]\d+,?)"
    r"([ T].*)?",
    re.I,
)
# A number with something round it or inside it: $5, 12%, (3.50), 1 000.
QUANTITY = re.compile(r"[-+(]?[$€£¥]?\s*-?[.,]?\d[\d.,'\s]*[%$€£¥)]?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MINUS_SIGN = "\N{MINUS SIGN}"


@dataclass(frozen=True)
class Spelling:
    """A file's way of writing numbers. 1,234 is a whole number only if the user has `named` the decimal mark."""

    decimal: str = "."
    named: bool = False
    missing: tuple[str, ...] = ("", *MISSING)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        mark, other = re.escape(self.decimal), "," if self.decimal == "." else "."
        whole = rf"(\d+|[1-9]\d{{0,2}}([{other}'\s]\d{{3}})+)"
        return re.compile(rf"[-+]?(({whole}({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?|inf|infinity)", re.I)

    def number(self, text: str) -> float | None:
        text = text.replace(_MINUS_SIGN, "-")
        doubtful = not self.named and self.decimal not in text and may_be_thousands(text)
        if doubtful or not self._pattern.fullmatch(text):
            return None
        return float(re.sub(r"['\s,]" if self.decimal == "." else r"['\s.]", "", text).replace(",", "."))


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark that most numbers show. None if all that have one could as well be thousands, like 1,234."""
    spellings = {mark: Spelling(mark) for mark in ".,"}
    votes, doubtful = dict.fromkeys(spellings, 0), set()
    for cell in cells:
        for mark, spelling in spellings.items():
            if mark in cell and spelling.number(cell) is not None:
                if may_be_thousands(cell):
                    doubtful.add(mark)
                else:
                    votes[mark] += 1
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # Semicolons come from countries where 1.234 is a whole number.
    return None if "." in doubtful and separator == ";" else "."


def may_be_thousands(cell: str) -> bool:
    return bool(_MAY_BE_THOUSANDS.fullmatch(cell))
