"""From the names that a user types to places in a file's header."""

import difflib
import re
from collections.abc import Collection, Sequence

from jaxreg.base.frames import listed
from jaxreg.cli.layout import folded

_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1")


class Header:
    def __init__(self, cells: Sequence[str], indexes: Collection[str] = ()) -> None:
        self.names = [name or f"column{place + 1}" for place, name in enumerate(cells)]
        self.indexes = [
            place
            for place, name in enumerate(cells)
            if name in indexes or (_INDEX.fullmatch(name) and (name or not place))
        ]
        self.unnamed = [place for place, name in enumerate(cells) if place and not name]
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            self._places.setdefault(folded(name), []).append(place)

    def places(self, name: str) -> list[int]:
        """Letter case counts only where it tells two columns apart."""
        alike = self._places.get(folded(name))
        if not alike:
            close = difflib.get_close_matches(folded(name), self._places, 1)
            hint = f" Did you mean {self.names[self._places[close[0]][0]]!r}?" if close else ""
            hint += " If these are several columns, pass --separator." if len(self.names) == 1 else ""
            raise ValueError(f"The file has no column {name!r}. Its header has {listed(self.names)}.{hint}")
        return [place for place in alike if self.names[place] == name] or alike

    def place(self, name: str) -> int:
        places = self.places(name)
        if len(places) > 1:
            numbers = " and ".join(str(place + 1) for place in places)
            raise ValueError(f"Columns {numbers} both answer to the name {name!r}. Give them different names.")
        return places[0]

    def select(self, names: Sequence[str]) -> list[int]:
        """A name that the header lacks may be a list with commas."""
        parts = (part for name in names for part in ([name] if folded(name) in self._places else name.split(",")))
        return list(dict.fromkeys(place for part in parts for place in self.places(part)))
