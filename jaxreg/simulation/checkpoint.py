"""A folder from which a killed study resumes. docs/simulation.md gives the format."""

import json
import os
import time
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxreg.simulation.engine import Outcomes
from jaxreg.simulation.record_keeping import Results, Summary

FORMAT = 1
SECONDS_BETWEEN_SAVES = 2.0
_PROBED_REPLICATES = 16


def _write(path: Path, write: Any) -> None:
    """Atomically, and by one process only."""
    if jax.process_index() == 0:
        partial = path.with_suffix(".partial")
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


def _refusal(folder: Path) -> ValueError:
    return ValueError(
        f"The checkpoint in {folder} belongs to another study: its key, scenario, estimators, grid or length differ. "
        "Use a new folder."
    )


def claim(folder: Path, fingerprint: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    manifest, expected = folder / "study.json", {"format": FORMAT, "study": fingerprint}
    if not manifest.exists():
        return _write(manifest, lambda file: file.write(json.dumps(expected).encode()))
    try:
        found = json.loads(manifest.read_bytes())
        newer = found["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{manifest} is damaged, or is not a jaxreg checkpoint. Use a new folder.") from error
    if newer:
        raise ValueError(f"The checkpoint in {folder} was written by a newer jaxreg.")
    if found != expected:
        raise _refusal(folder)


class Checkpoint:
    """One condition's files."""

    def __init__(self, folder: Path, number: int, results: Results) -> None:
        self.folder, self.prefix, self.results = folder, f"condition-{number}-", results
        self.saved, self.saved_at = 0, -np.inf
        files = sorted(folder.glob(self.prefix + "*.npz"))
        # An optimizer or a host callback is known only by its name, so the first replicates are run again as a check.
        first = next(results.runner.chunks())
        self.probe = [leaf[:_PROBED_REPLICATES] for outcome in first.values() for leaf in jax.tree.leaves(outcome)]
        for file in files:
            self._restore(file, first)
        self.saved = results.done

    def _restore(self, file: Path, first: Outcomes) -> None:
        results = self.results
        try:
            with np.load(file) as stored:
                arrays = dict(stored)
        except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{file} is damaged. Delete it to run its replicates again.") from error
        probe, leaves = (
            [value for name, value in arrays.items() if name.startswith(kind)] for kind in ("probe", "leaf")
        )
        if len(probe) != len(self.probe) or not all(map(_alike, probe, self.probe)):
            raise _refusal(self.folder)
        like = (
            first
            if results.keep
            else {name: Summary.of(each, results.truth, results.level) for name, each in first.items()}
        )
        restored = dict(zip(like, jax.tree.unflatten(jax.tree.structure(list(like.values())), leaves), strict=True))
        start, stop = map(int, arrays["range"])
        if not results.keep:
            results.summaries, results.done = restored, stop
        elif start <= results.done < stop:
            results.add(jax.tree.map(lambda leaf: leaf[results.done - start :], restored))

    def save(self, when_due: bool) -> None:
        results = self.results
        if results.done == self.saved or (when_due and time.monotonic() - self.saved_at < SECONDS_BETWEEN_SAVES):
            return
        start = self.saved if results.keep else 0
        content: Any = results.between(start, results.done) if results.keep else results.summaries
        arrays = {
            f"leaf{i}": leaf
            for i, leaf in enumerate(jax.tree.leaves([content[name] for name in results.runner.methods]))
        }
        arrays |= {f"probe{i}": leaf for i, leaf in enumerate(self.probe)} | {"range": np.array([start, results.done])}
        _write(self.folder / f"{self.prefix}{start:010d}.npz", lambda file: np.savez(file, **arrays))
        self.saved, self.saved_at = results.done, time.monotonic()


def _alike(saved: np.ndarray, fresh: np.ndarray) -> bool:
    """To within what another device or chunk size may change."""
    rows = min(len(saved), len(fresh))
    rtol = np.finfo(fresh.dtype).eps ** 0.5 if fresh.dtype.kind == "f" else 0
    atol = rtol * abs(fresh[np.isfinite(fresh)]).max(initial=0)
    return saved.shape[1:] == fresh.shape[1:] and np.allclose(saved[:rows], fresh[:rows], rtol, atol, equal_nan=True)
