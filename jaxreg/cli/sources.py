"""Columns of a local file, through DuckDB."""

import argparse
import csv
import glob
import json
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxreg.base.extras import needing
from jaxreg.cli.layout import SEPARATORS, find_layout
from jaxreg.cli.output import counted, note
from jaxreg.cli.spelling import MISSING, Spelling, decimal_mark, may_be_thousands

with needing("cli"):
    import duckdb

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "preserve_insertion_order": True,
    "temp_directory": "",  # By default it spills into the working folder.
}
_SAMPLE_CHARACTERS = 2**16
_SAMPLE_LINES = 50
_SPACES = "' \t'"
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_NOT_TABLES = {b"PK\x03\x04": "a workbook or a zip file", b"\xd0\xcf\x11\xe0": "a workbook", b"\x1f\x8b": "compressed"}
_REJECTED = {
    "MISSING COLUMNS": "has fewer cells than the header",
    "TOO MANY COLUMNS": "has more cells than the header. Quote any cell that holds a separator or a decimal comma",
    "UNQUOTED VALUE": "has a quotation mark that is not closed, or text after the closing one",
}


def _literal(text: str) -> str:
    """Bound parameters would do, but DuckDB imports pandas to look at them."""
    return "'" + text.replace("'", "''") + "'"


def _pattern(path: Path) -> str:
    return _literal(glob.escape(str(path.absolute())))


class Source:
    """An open file. `read` gives floats with NaN, or text with "" for a missing value."""

    header: list[str]
    categories: Collection[str] = ()  # What the file itself declares.
    indexes: Collection[str] = ()

    def __init__(self, path: Path, database: Any, options: argparse.Namespace) -> None:
        self.path, self.database = path, database
        missing = ("", *(MISSING if options.na is None else map(str.strip, options.na)))
        self.spelling = Spelling("," if options.decimal == "comma" else ".", options.decimal is not None, missing)

    def read(self, as_text: Mapping[int, bool]) -> dict[int, np.ndarray]:
        """The columns at these places. Those not asked for as text come as numbers if that is all they hold."""
        raise NotImplementedError

    def _fetch(self, expressions: Mapping[Any, str], table: str) -> dict[Any, np.ndarray]:
        chosen = ", ".join(f"{expression} AS r{index}" for index, expression in enumerate(expressions.values()))
        arrays = self.database.execute(f"SELECT {chosen} FROM {table}").fetchnumpy().values()
        return {
            key: np.ma.filled(array, "" if array.dtype == object else np.nan)
            for key, array in zip(expressions, arrays, strict=True)
        }


class Parquet(Source):
    def __init__(self, path: Path, database: Any, options: argparse.Namespace) -> None:
        super().__init__(path, database, options)
        self.table = f"read_parquet({_pattern(path)}, hive_partitioning=false)"
        described = database.execute(f"DESCRIBE FROM {self.table}").fetchall()
        self.header, self.types = [row[0] for row in described], [row[1] for row in described]
        stored = database.execute(f"SELECT value FROM parquet_kv_metadata({_pattern(path)}) WHERE key = 'pandas'")
        for (text,) in stored.fetchall():
            frame = json.loads(text)
            self.indexes = [name for name in frame.get("index_columns", ()) if isinstance(name, str)]
            self.categories = [
                each["name"] for each in frame.get("columns", ()) if each["pandas_type"] == "categorical"
            ]

    def read(self, as_text: Mapping[int, bool]) -> dict[int, np.ndarray]:
        columns = self._fetch({place: self._column(place, text) for place, text in as_text.items()}, self.table)
        for place, column in columns.items():
            if self.types[place] == "VARCHAR" and not as_text[place] and len(column) and all(map(str.isdigit, column)):
                note(f"Column {self.header[place]!r} is numeric, though stored as text. For codes, use --category.")
        return columns

    def _column(self, place: int, as_text: bool) -> str:
        column, kind = f"#{place + 1}", self.types[place]
        if not as_text and _NUMERIC_TYPE.fullmatch(kind):
            return f"{column}::DOUBLE"
        if kind in ("FLOAT", "DOUBLE"):  # Whole-number codes turn to floats as soon as one is missing.
            return rf"regexp_replace({column}::VARCHAR, '\.0$|^-?nan$', '')"
        if not as_text and re.search(r"[\[(]|BLOB", kind):
            raise ValueError(f"Column {self.header[place]!r} holds {kind}. Leave it out with --exclude.")
        return f"{column}::VARCHAR"


class Delimited(Source):
    def __init__(self, path: Path, database: Any, options: argparse.Namespace, anchors: Collection[str]) -> None:
        super().__init__(path, database, options)
        self.encoding = options.encoding
        with path.open(encoding=self.encoding) as file:
            lines = file.readlines(_SAMPLE_CHARACTERS)
            lines += [file.readline() for _ in range(_SAMPLE_LINES - len(lines))]
        if not any(line.strip(f'{SEPARATORS}{options.separator or ""}" \n') for line in lines):
            raise ValueError(f"{path} is empty.")
        if "\0" in "".join(lines):
            raise ValueError(f"{path} is not UTF-8 text. If it is text, name its encoding, as in --encoding utf-16-le.")
        self.layout = find_layout(lines, anchors, options.separator)
        self.header = self.layout.header
        if self.layout.titles:
            note(f"Skipped {counted(self.layout.titles, 'line')} above the header.")
        if options.decimal is None:
            self.spelling = Spelling(self._decimal_mark(), missing=self.spelling.missing)

    def _decimal_mark(self) -> str:
        cells = [cell for row in self.layout.sample for cell in row]
        mark = decimal_mark(cells, self.layout.separator)
        if mark is None:
            raise ValueError(
                f"Numbers such as {next(filter(may_be_thousands, cells))!r} may have decimals or thousands. "
                "Say which mark is the decimal one: --decimal point or --decimal comma."
            )
        return mark

    def read(self, as_text: Mapping[int, bool]) -> dict[int, np.ndarray]:
        numeric = {place for place, text in as_text.items() if not text and self._starts_with_numbers(place)}
        columns = self._read_clean(as_text, numeric) if self.encoding == "utf-8-sig" else None
        return self._read_untidy(as_text, numeric) if columns is None else columns

    def _starts_with_numbers(self, place: int) -> bool:
        cells = {cell for row in self.layout.sample for cell in row[place : place + 1]} - set(self.spelling.missing)
        if code := next((cell for cell in sorted(cells) if re.fullmatch(r"0\d+", cell)), None):
            note(f"Column {self.header[place]!r} is numeric, though it has {code!r}. For codes, use --category.")
        return all(self.spelling.number(cell) is not None for cell in cells)

    def _scan(self, path: Path, numeric: Collection[int], options: str) -> str:
        types = (f"c{place}: '{'DOUBLE' if place in numeric else 'VARCHAR'}'" for place in range(len(self.header)))
        return (
            f"read_csv({_pattern(path)}, auto_detect=false, header=false, skip={self.layout.skip}, quote='\"', "
            f"escape='\"', delim={_literal(self.layout.separator)}, hive_partitioning=false, compression='none', "
            f"columns={{{', '.join(types)}}}, {options})"
        )

    def _is_blank(self, numeric: Collection[int] = ()) -> str:
        """In a file of one column, an empty line is how a missing value is written."""
        if len(self.header) == 1:
            return "false"
        texts = ", ".join(["''", *(f"c{place}" for place in range(len(self.header)) if place not in numeric)])
        numbers = f"coalesce({', '.join(f'c{place}' for place in numeric)}) IS NULL AND " if numeric else ""
        return f"{numbers}trim(concat({texts}), {_SPACES}) = ''"

    def _read_clean(self, as_text: Mapping[int, bool], numeric: set[int]) -> dict[int, np.ndarray] | None:
        """One typed pass. None if any row needs a closer look."""
        # DuckDB applies missing-value markers to text too, where one may be a level.
        markers = self.spelling.missing if len(numeric) == len(as_text) else ("",)
        options = f"nullstr=[{', '.join(map(_literal, markers))}], decimal_separator='{self.spelling.decimal}'"
        expressions: dict[Any, str] = {place: f"c{place}" for place in as_text}
        expressions["blank"] = self._is_blank(numeric)
        try:
            columns = self._fetch(expressions, self._scan(self.path, numeric, options))
        except (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.IOException, duckdb.BinderException):
            return None
        return None if columns.pop("blank").any() else columns

    def _read_untidy(self, as_text: Mapping[int, bool], numeric: set[int]) -> dict[int, np.ndarray]:
        self._load_text()
        if blank := self.database.execute(f"DELETE FROM cells WHERE {self._is_blank()}").fetchone()[0]:
            note(f"Skipped {counted(blank, 'row')} of empty cells.")
        return {place: self._converted(place) if place in numeric else self._text(place) for place in as_text}

    def _text(self, place: int) -> np.ndarray:
        return self._fetch({place: f"c{place}"}, "cells")[place]

    def _converted(self, place: int) -> np.ndarray:
        """Numbers, unless a cell is neither one nor missing."""
        cell, markers = f"trim(coalesce(c{place}, ''))", ", ".join(map(_literal, self.spelling.missing))
        # Swapping the marks makes a point among decimal commas fail, as it must.
        marked = f"translate({cell}, ',.', '.,')" if self.spelling.decimal == "," else cell
        expressions = {"numbers": f"try_cast({marked} AS DOUBLE)", "missing": f"{cell} IN ({markers})"}
        numbers, missing = self._fetch(expressions, "cells").values()
        return self._text(place) if (np.isnan(numbers) & ~missing).any() else np.where(missing, np.nan, numbers)

    def _load_text(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "copy.csv")
            # DuckDB takes UTF-8 with one kind of line end.
            with self.path.open(encoding=self.encoding) as text, copy.open("w", encoding="utf-8", newline="") as file:
                shutil.copyfileobj(text, file)
            # In parallel, storing the rejected lines loses the order of the rows.
            self.database.execute("SET threads = 1")
            self.database.execute(f"CREATE TEMP TABLE cells AS FROM {self._scan(copy, (), 'store_rejects=true')}")
        filler = _literal(f'{self.layout.separator} \t\n"')
        rejected = self.database.execute(
            "SELECT line, error_type::VARCHAR, error_message, csv_line FROM reject_errors "
            f"WHERE trim(csv_line, {filler}) <> '' ORDER BY line LIMIT 1"
        ).fetchone()
        if rejected:
            line, kind, message, text = rejected
            fault = _REJECTED.get(kind, f"cannot be read: {message}")
            raise ValueError(f"Line {line:,} of {self.path}, which starts {text.strip()[:40]!r}, {fault.rstrip('.')}.")


@contextmanager
def opened(options: argparse.Namespace, anchors: Collection[str]) -> Iterator[Source]:
    """`options.file`. The header of a text file is the row that has the `anchors`."""
    path = Path(options.file)
    if not path.is_file():
        fault = "does not exist"
        if "://" in options.file:
            fault = "is not a local file. Download it first"
        elif path.exists() or options.file == "-":
            fault = "is not a regular file. Name a CSV, TSV or Parquet file"
        raise ValueError(f"{options.file} {fault}.")
    with path.open("rb") as file:
        start = file.read(5)
    for signature, kind in _NOT_TABLES.items():
        if start.startswith(signature):
            raise ValueError(f"{path} is {kind}. Save its table as CSV, TSV or Parquet.")
    try:
        with duckdb.connect(config=_SETTINGS) as database:
            database.execute("SET enable_progress_bar = false")
            is_parquet = path.suffix.lower() == ".parquet" or start == b"PAR1\x15"
            yield Parquet(path, database, options) if is_parquet else Delimited(path, database, options, anchors)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {options.encoding.removesuffix('-sig').upper()} text. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except (duckdb.Error, RuntimeError, csv.Error) as error:
        if "interrupted" in str(error).lower():  # How DuckDB passes on Ctrl-C.
            raise KeyboardInterrupt from None
        raise ValueError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None
