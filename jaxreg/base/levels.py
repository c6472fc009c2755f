"""Levels of a category that no row has. A fit leaves them out, as if they were never declared.

Weights play no part: they may be traced, and must not decide the shape of a result.
"""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.base.columns import Columns
from jaxreg.base.rows import Rows
from jaxreg.base.schema import Category, Schema

Levels = frozenset[tuple[str, str]]  # Pairs of a column and a level.


def _indicator_places(schema: Schema) -> dict[Category, range]:
    categories, places, start = {category.column: category for category in schema.categories}, {}, 0
    for column in schema.columns or ():
        width = len(categories[column].indicated) if column in categories else 1
        if column in categories:
            places[categories[column]] = range(start, start + width)
        start += width
    return places


def unused_levels(rows: Rows, schema: Schema) -> Levels:
    """A dropped row holds a copy of a complete one, so it adds no level."""
    if not schema.categories:
        return frozenset()
    columns = rows.X.columns if isinstance(rows.X, Columns) else rows.X.T
    unused: set[tuple[str, str]] = set()
    for category, places in _indicator_places(schema).items():
        members: list[Any] = [columns[place] == 1 for place in places]
        if category.baseline:
            members.insert(0, functools.reduce(np.logical_xor, members, np.ones(len(rows.y), bool)))
        unused.update(
            (category.column, level) for level, has in zip(category.levels, members, strict=False) if not has.any()
        )
    return frozenset(unused)


def without_levels(schema: Schema, unused: Levels) -> tuple[Schema, np.ndarray]:
    """The schema that is left, and the places of its columns among the old ones."""
    kept, categories = np.ones(len(schema.names or ()), bool), []
    for category, places in _indicator_places(schema).items():
        left = category._replace(
            levels=tuple(each for each in category.levels if (category.column, each) not in unused)
        )
        kept[places] = [level in left.indicated for level in category.indicated]
        categories.append(left)
    if not kept.any():
        raise ValueError("X has no columns to fit: each category has only one level among the complete rows.")
    return replace(schema, categories=tuple(categories)), np.flatnonzero(kept)
