"""What a result remembers of the data frames that it came from."""

from dataclasses import dataclass
from typing import NamedTuple


class Category(NamedTuple):
    """A column that became one indicator per level. A `baseline` level, which comes first, has none."""

    column: str
    levels: tuple[str, ...]
    baseline: bool

    @property
    def indicated(self) -> tuple[str, ...]:
        return self.levels[self.baseline :]


@dataclass(frozen=True)
class Schema:
    columns: tuple[str, ...] | None = None
    categories: tuple[Category, ...] = ()
    targets: tuple[str, ...] | None = None
    dropped: int = 0

    @property
    def names(self) -> tuple[str, ...] | None:
        """One per coefficient."""
        if self.columns is None or not self.categories:
            return self.columns
        expanded = {each.column: [f"{each.column}={level}" for level in each.indicated] for each in self.categories}
        return tuple(name for column in self.columns for name in expanded.get(column, [column]))


NO_SCHEMA = Schema()


def term_names(names: tuple[str, ...] | None, count: int, stem: str = "x") -> list[str]:
    return list(names or (f"{stem}{index}" for index in range(count)))
