"""Optional packages."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal


@contextmanager
def needing(extra: Literal["plot", "sklearn", "cli"]) -> Iterator[None]:
    """Around the imports of an extra's packages, so that a missing one says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'This part of jaxreg needs the {extra} extra: run pip install ".[{extra}]" in the jaxreg checkout.'
        raise ModuleNotFoundError(f"{error}. {advice}", name=error.name) from error
