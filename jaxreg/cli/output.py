"""Results go to standard output or to files, and all else to standard error."""

import json
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


def note(text: str) -> None:
    print("jaxreg:", " ".join(text.splitlines()), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def warning_as_note() -> Callable[..., None]:
    """A `warnings.showwarning` that says each thing once."""
    said: set[str] = set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            note(f"warning: {message}")

    return show


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(_finite(content), indent=2, allow_nan=False))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_outputs(inputs: Sequence[str | Path], *outputs: Path | None) -> None:
    """Before the work starts, so that none of it is lost to a bad name."""
    taken = dict.fromkeys(map(Path, inputs), "an input")
    for output in filter(None, outputs):
        for other, role in taken.items():
            both_exist = output.exists() and other.exists()
            if output.samefile(other) if both_exist else os.path.realpath(output) == os.path.realpath(other):
                raise ValueError(f"Writing {output} would overwrite {role}. Choose another name.")
        if output.is_dir():
            raise ValueError(f"Cannot write {output}: it is a folder.")
        if not output.parent.is_dir():
            raise ValueError(f"Cannot write {output}: there is no folder {output.parent}.")
        taken[output] = "another output"
