"""The rows and columns that `fit` and `compare` learn from."""

import argparse
import functools
from typing import Any, NamedTuple

import numpy as np

from jaxreg.base.frames import listed
from jaxreg.base.named import Coded, NamedColumns
from jaxreg.base.results import dropped_notes
from jaxreg.cli.cells import as_category, as_values, cell, is_missing
from jaxreg.cli.header import Header
from jaxreg.cli.output import counted, note
from jaxreg.cli.sources import opened


class Training(NamedTuple):
    X: NamedColumns
    y: np.ndarray
    weights: np.ndarray | None
    target: str
    dropped: int

    @property
    def categories(self) -> dict[str, list[str]]:
        return {name: list(column.seen()) for name, column in self.X.columns.items() if isinstance(column, Coded)}

    def facts(self) -> dict[str, Any]:
        return {"target": self.target, "rows": len(self.y), "dropped": self.dropped, "categories": self.categories}

    def title(self) -> str:
        return f"{self.target} from {counted(len(self.X.columns), 'column')} and {counted(len(self.y), 'row')}"

    def notes(self) -> list[str]:
        categories = (
            f"{name} is a category with levels {listed(levels)}; the first is the baseline."
            for name, levels in self.categories.items()
        )
        return [f"Note: {text}" for text in (*categories, *dropped_notes(self.dropped))]


def read_training(options: argparse.Namespace) -> Training:
    with opened(options, [options.target]) as source:
        header = Header(source.header, source.indexes)
        target = header.place(options.target)
        weights = None if options.weights is None else header.place(options.weights)
        declared = header.select(options.category)
        predictors = _predictors(header, options, [target] if weights is None else [target, weights], declared)
        declared += [place for place in predictors if header.names[place] in source.categories]
        used = [*predictors, target, *([] if weights is None else [weights])]
        cells = source.read({place: place in declared for place in used})
    if not len(cells[target]):
        raise ValueError(f"{options.file} has a header but no rows.")

    columns: dict[str, Any] = {}
    for place in used:
        name = header.names[place]
        if place in declared:
            column: Any = as_category(cells[place], source.spelling)
        else:
            column = as_values(name, cells[place], source.spelling, may_be_category=place in predictors)
        if place in header.unnamed and not options.columns:
            if is_missing(column).all():
                continue
            raise ValueError(f"Column {place + 1} has values but no name. Name it, or pass --exclude {name}.")
        columns[name] = column
    _note_oddities(columns)
    weights_name = None if weights is None else header.names[weights]
    if weights_name and (negative := columns[weights_name] < 0).any():
        raise ValueError(f"{cell(weights_name, int(negative.argmax()))} has a negative weight.")
    columns, dropped = _complete_rows(columns, options.drop_missing)
    y, row_weights = columns.pop(header.names[target]), columns.pop(weights_name) if weights_name else None
    if not columns:
        raise ValueError("No column is left to predict from.")
    return Training(NamedColumns(columns), y, row_weights, header.names[target], dropped)


def _predictors(header: Header, options: argparse.Namespace, others: list[int], declared: list[int]) -> list[int]:
    chosen, excluded = header.select(options.columns), header.select(options.exclude)
    if len(set(others)) < len(others):
        raise ValueError("The target cannot also be the weights.")
    for place in set(others).intersection([*chosen, *declared]):
        raise ValueError(f"{header.names[place]!r} is the target or the weights, so it cannot be a predictor too.")
    if not chosen:
        chosen = [place for place in range(len(header.names)) if place not in header.indexes or place in declared]
        for place in set(header.indexes).difference(excluded, others, declared):
            note(f"Left out column {place + 1} as a row index. --columns {header.names[place]!r} selects it.")
    # Looking each name up refuses one that two columns share.
    return [header.place(header.names[place]) for place in chosen if place not in (*excluded, *others)]


def _note_oddities(columns: dict[str, Any]) -> None:
    for name, column in columns.items():
        if isinstance(column, Coded) and len(set(map(str.casefold, column.levels))) < len(column.levels):
            note(f"warning: column {name!r} has levels that differ only in letter case. They are kept apart.")
    numeric = [column for column in columns.values() if not isinstance(column, Coded)]
    if all(len(each) > 3 and each[-1] and np.isclose(each[-1], np.nansum(each[:-1]), 1e-3, 0) for each in numeric):
        note("warning: the last row is the sum of the others. If it is a total, remove it.")


def _complete_rows(columns: dict[str, Any], drop: bool) -> tuple[dict[str, Any], int]:
    """Rows go here, not in the library, so that a level found only in them does not become a term."""
    gaps = {name: missing for name, column in columns.items() if (missing := is_missing(column)).any()}
    if not gaps:
        return columns, 0
    for name, missing in gaps.items():
        if missing.all():
            raise ValueError(f"Column {name!r} has no values. Fill it, or leave it out with --exclude {name!r}.")
    incomplete = functools.reduce(np.logical_or, gaps.values())
    row, count = int(incomplete.argmax()), int(incomplete.sum())
    if not drop:
        name = next(name for name, missing in gaps.items() if missing[row])
        raise ValueError(
            f"{cell(name, row)} is empty or marked as missing. Pass --drop-missing to leave out "
            f"{counted(count, 'such row')}, or --na to say what marks a missing value."
        )
    if incomplete.all():
        raise ValueError(f"Every row has a missing value. The gaps are in {listed(gaps)}; --exclude leaves some out.")
    return {name: column[~incomplete] for name, column in columns.items()}, count
