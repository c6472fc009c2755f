"""What data frames, the scikit-learn classes and the command line cost."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import jaxreg as jr
from experiments.benchmarks.harness import Race, Row, table

_SCRIPT = """
import sys, numpy, pandas
from sklearn.linear_model import RidgeCV
frame = pandas.read_csv(sys.argv[1])
y, scale = frame.pop("y"), frame.std(ddof=0)
print((RidgeCV(numpy.logspace(-2, 7, 100)).fit(frame / scale, y).coef_ / scale).tolist())
"""


def from_frame(library: str, estimator: Any, n: int, p: int) -> Race:
    """The frame is built column by column, as when it is read from a file."""
    X, y = table(n, p)
    frame = import_module(library).DataFrame({f"x{index}": X[:, index].copy() for index in range(p)})
    return Race(lambda: jr.fit(estimator, frame, y).coef, lambda: jr.fit(estimator, X, y).coef)


def through_class(name: str, options: dict[str, Any], estimator: Any, n: int, p: int) -> Race:
    (X, y), wrapper = table(n, p), getattr(import_module("jaxreg.sklearn"), name)
    return Race(lambda: wrapper(**options).fit(X, y).coef_, lambda: jr.fit(estimator, X, y).coef, tolerance=1e-3)


def command_line(n: int, p: int) -> Race:
    folder, (X, y) = tempfile.TemporaryDirectory(), table(n, p)
    header = ",".join([*(f"x{index}" for index in range(p)), "y"])
    np.savetxt(Path(folder.name) / "data.csv", np.c_[X, y], "%.6f", ",", header=header, comments="")

    def output(*arguments: str) -> Any:
        command = [sys.executable, *arguments, str(Path(folder.name) / "data.csv")]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    return Race(
        lambda: list(output("-m", "jaxreg", "fit", "--json", "--target", "y")["coefficients"].values()),
        lambda: output("-c", _SCRIPT),
        tolerance=1e-4,
    )


_GRID = np.logspace(-2, 7, 100)
_CLASSES = [
    ("Ridge", {}, jr.Ridge(), 100, 10),
    ("Ridge", {}, jr.Ridge(), 200_000, 100),
    ("LinearRegression", {}, jr.OLS(), 200_000, 100),
    ("RidgeCV", {"alphas": _GRID}, jr.Tuned(jr.Ridge(), grid=_GRID), 50_000, 200),
    ("RidgeCV", {"alphas": _GRID, "cv": 5}, jr.Tuned(jr.Ridge(), jr.KFold(5), _GRID), 50_000, 200),
]
_FRAMES = [
    ("ridge", jr.Ridge(), 200_000, 100),
    ("ridge", jr.Ridge(), 1_000_000, 20),
    ("ridge", jr.Ridge(), 100, 10),
    ("LOO", jr.Tuned(jr.Ridge()), 50_000, 200),
]
ROWS = [
    *(
        Row(
            f"{library} frame, {work}, {n:,} x {p}",
            "jaxreg on an array",
            1 / 1.5,
            partial(from_frame, library, each, n, p),
        )
        for work, each, n, p in _FRAMES
        for library in ("pandas", "polars")
    ),
    *(
        Row(
            f"class `{name}`{', 5-fold' * ('cv' in options)}, {n:,} x {p}",
            "`jr.fit`",
            1 / 1.2,
            partial(through_class, name, options, each, n, p),
        )
        for name, options, each, n, p in _CLASSES
    ),
    Row("`jaxreg fit`, a CSV of 1,000,000 x 20", "pandas and `RidgeCV`", 2, partial(command_line, 1_000_000, 20)),
]
