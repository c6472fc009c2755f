"""pandas, polars and Arrow data to arrays. Missing values become NaN."""

import functools
import numbers
import sys
from typing import Any

import numpy as np

from jaxreg.base.columns import Columns
from jaxreg.base.named import Coded, NamedColumns
from jaxreg.base.schema import Category, Schema
from jaxreg.base.tracing import has_float64

_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "modin", "cudf"}
_TALL_ROWS = 2**14
_SHOWN = 5


@functools.cache
def _is_frame_type(kind: type) -> bool:
    tabular = kind.__name__.endswith(("Frame", "Series", "Table", "Batch", "Array", "Categorical"))
    return (tabular or hasattr(kind, "columns")) and any(
        base.__module__.partition(".")[0] in _LIBRARIES for base in kind.__mro__
    )


def is_frame(value: Any) -> bool:
    """A single column counts."""
    return isinstance(value, NamedColumns) or _is_frame_type(type(value))  # type: ignore[arg-type]


def _open(value: Any, name: str) -> Any:
    import narwhals  # It is slow to load, and most calls have no frames.

    arrow, pandas = sys.modules.get("pyarrow"), sys.modules.get("pandas")
    if arrow and isinstance(value, arrow.Array | arrow.RecordBatch):
        value = arrow.chunked_array([value]) if isinstance(value, arrow.Array) else arrow.table(value)
    elif pandas and isinstance(value, pandas.api.extensions.ExtensionArray):
        value = pandas.Series(value)
    try:
        opened = narwhals.from_native(value, allow_series=True)
    except narwhals.exceptions.DuplicateError as error:
        raise ValueError(f"The columns of {name} need different names. {error}") from None
    if isinstance(opened, narwhals.LazyFrame):
        raise ValueError(f"{name} is a lazy frame. Collect it, or pass its batches to compress.")
    return opened


def listed(values: Any) -> str:
    values = list(values)
    return ", ".join(map(repr, values[:_SHOWN])) + (f" and {len(values) - _SHOWN} more" if len(values) > _SHOWN else "")


def _level(value: Any) -> str:
    """A column of whole-number codes turns to floats as soon as one is missing."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _numbers(series: Any, label: str) -> np.ndarray:
    if isinstance(series, np.ndarray):
        return series
    if isinstance(series, Coded):
        raise ValueError(f"{label} holds categories, and numbers are needed here.")
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        values = series.to_numpy()
        return values if values.dtype.kind in "fiub" else series.cast(nw.Float64).to_numpy().astype(float, copy=False)
    present = series.drop_nulls()
    if all(isinstance(item, numbers.Real | np.bool_) for item in present) and dtype not in (nw.Categorical, nw.Enum):
        values = np.full(len(series), np.nan)
        values[~series.is_null().to_numpy()] = present.to_list()
        return values
    if dtype.is_temporal():
        advice = "dates or times. Convert them to numbers, such as days since a start"
    elif dtype in (nw.Categorical, nw.Enum):
        advice = "categories, and numbers are needed here"
    else:
        kind = "text" if dtype == nw.String else f"values of type {dtype}"
        advice = f"{kind}, such as {present[0]!r}. Convert it to numbers, declare it a category, or leave it out"
    raise ValueError(f"{label} holds {advice}.")


def _declared(series: Any, every_level: bool) -> tuple[str, ...] | None:
    """The levels in their declared order. polars shares a Categorical's among columns, so those are sorted."""
    if isinstance(series, np.ndarray):
        return None
    if isinstance(series, Coded):
        return series.levels if every_level else tuple(series.seen())
    import narwhals as nw

    if series.dtype not in (nw.Categorical, nw.Enum):
        return None
    seen = set(map(_level, _distinct(series)))
    if series.dtype == nw.Categorical and series.implementation.is_polars():
        return tuple(sorted(seen))
    if hasattr(series.to_native(), "cat") and series.implementation.is_pandas_like():
        declared = series.to_native().cat.categories.tolist()
    elif series.dtype == nw.Enum:
        declared = series.dtype.categories
    else:
        declared = sys.modules["pyarrow"].chunked_array(series.to_arrow()).combine_chunks().dictionary.to_pylist()
    return tuple(level for level in dict.fromkeys(map(_level, declared)) if every_level or level in seen)


def _distinct(series: Any) -> list[Any]:
    return [value for value in series.drop_nulls().unique().to_list() if value == value]


def _equal(series: Any, value: Any) -> np.ndarray:
    if isinstance(series, Coded):
        return series.codes == value
    return (series == value).fill_null(False).to_numpy().astype(bool)


def _indicators(series: Any, category: Category) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """The indicator columns, and the rows of each level that the category lacks."""
    seen = series.seen() if isinstance(series, Coded) else {_level(value): value for value in _distinct(series)}
    matches = {level: _equal(series, value) for level, value in seen.items()}
    nowhere = np.zeros(len(series), bool)
    present = functools.reduce(np.logical_or, matches.values(), nowhere)
    columns = [matches.get(level, nowhere) for level in category.indicated]
    if not present.all():
        columns = [np.where(present, column, np.float32(np.nan)) for column in columns]
    return columns, {level: matches[level] for level in sorted(matches.keys() - set(category.levels))}


def _refuse_unseen(name: str, category: Category, unseen: dict[str, np.ndarray], excused: Any) -> None:
    if levels := [level for level, rows in unseen.items() if (rows & ~excused).any()]:
        raise ValueError(
            f"{_label(category.column, name)} has a level that the fit has not seen: {listed(levels)}. "
            f"It knows {listed(category.levels)}."
        )


def _label(column: str, name: str) -> str:
    return f"Column {column!r} of {name}" if column else name


def _matrix(columns: list[np.ndarray], narrow: bool, names: tuple[str, ...] | None, rows: int) -> Any:
    wide = not narrow and (has_float64() or any(column.dtype == np.float64 for column in columns))
    dtype = np.dtype(np.float64 if wide else np.float32)
    if not columns:
        return np.zeros((rows, 0), dtype)
    matrix = Columns(columns, dtype, names)
    return matrix if rows >= _TALL_ROWS and len(columns) > 1 else matrix[:]


def _is_one_block(native: Any) -> bool:
    """Whether the frame's own conversion is right, and quicker than going through its columns."""
    kinds = set(getattr(native, "dtypes", ()))
    if len(kinds) != 1 or str(kinds.pop()) not in (
        ("float64", "float32") if hasattr(native, "iloc") else ("Float64", "Float32")
    ):
        return False
    if len(native) < _TALL_ROWS:
        return True
    if not hasattr(native, "iloc"):
        return False
    first, last = (native.iloc[:, end].to_numpy() for end in (0, -1))
    return first.base is not None and first.base is last.base


def read_frame(
    value: Any,
    name: str,
    like: Schema | None = None,
    *,
    intercept: bool | None = None,
    every_level: bool = False,
    drop: bool = False,
) -> tuple[Any, Schema]:
    """An array, which may be `Columns`, and its schema. A single column gives a vector, unless it has categories.

    Args:
        value: A frame or a column.
        name: The argument's name, for errors.
        like: Take these columns, by name, and these levels.
        intercept: Whether the model has one, in which case each category has a baseline; otherwise all but the
            first do. None refuses categories.
        every_level: Keep the declared levels that do not occur.
        drop: Rows with a missing value will be ignored, so their levels may be new.
    """
    wanted = like and like.columns
    if getattr(value, "ndim", 2) == 2 and _is_one_block(value):
        own = tuple(map(str, value.columns))
        if len(set(own)) == len(own) and (not wanted or (own == wanted and like and not like.categories)):
            return np.asarray(value.to_numpy()), Schema(own)
    opened: Any = value if isinstance(value, NamedColumns) else _open(value, name)
    by_name: dict[str, Any]
    if isinstance(value, NamedColumns):
        by_name = dict(value.columns)
    elif hasattr(opened, "columns"):
        by_name = {str(series.name): series for series in opened.iter_columns()}
    else:
        by_name = {str(opened.name or (wanted[0] if wanted and len(wanted) == 1 else "")): opened}
    if absent := [column for column in wanted or () if column not in by_name]:
        raise ValueError(f"{name} lacks columns that the fit needs: {listed(absent)}. It has {listed(by_name)}.")

    known = {category.column: category for category in like.categories} if like else {}
    columns: list[np.ndarray] = []
    categories: list[Category] = []
    dtypes, unseen = set(), {}
    for column in wanted or by_name:
        series, category = by_name[column], known.get(column)
        if not wanted and intercept is not None and (levels := _declared(series, every_level)) is not None:
            category = Category(column, levels, intercept or bool(categories))
        if category is None:
            columns.append(_numbers(series, _label(column, name)))
            dtypes.add(columns[-1].dtype)
        else:
            indicators, unseen[category] = _indicators(series, category)
            columns.extend(indicators)
            categories.append(category)
    if any(unseen.values()):
        excused = np.isnan(columns).any(0) & drop
        for category in categories:
            _refuse_unseen(name, category, unseen[category], excused)
    unnamed = not hasattr(opened, "columns") and list(by_name) == [""] and not categories
    schema = Schema(None if unnamed else wanted or tuple(by_name), tuple(categories))
    narrow = bool(dtypes) and all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes)
    matrix = _matrix(columns, narrow, schema.names, len(opened))
    return matrix if hasattr(opened, "columns") or categories else matrix[:, 0], schema
