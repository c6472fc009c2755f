"""Correct digits on NIST's certified least-squares problems: `python -m experiments.certified FOLDER`.

The folder holds NAME.csv, certified.json and peer_digits.json, as in the `nist` folder of `JAXREG_REFERENCE`.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import jaxreg as jr


def problems(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, dict[str, Any]]]:
    for name, certified in json.loads((folder / "certified.json").read_text()).items():
        table = np.genfromtxt(folder / f"{name}.csv", delimiter=",", names=True)
        X = np.column_stack([table[column] for column in table.dtype.names if column != "y"])
        yield name, X ** np.arange(1, (certified["degree"] or 1) + 1), table["y"], certified


def digits(values: Any, certified: list[str]) -> float:
    """Of the worst value. The intercept comes first in `values`, and is dropped if the model has none."""
    exact = np.array(certified, float)
    error = abs(np.asarray(values)[-len(exact) :] / exact - 1).max()
    return float(np.clip(-np.log10(max(error, 1e-15)), 0, 15))


def main(folder: Path) -> None:
    ceilings = json.loads((folder / "peer_digits.json").read_text())["digits"]
    print("| problem | ceiling | jaxreg | NumPy | statsmodels | scikit-learn | jaxreg's standard errors |")
    print("|---|" + "--:|" * 6)
    for name, X, y, certified in problems(folder):
        terms = np.c_[np.ones(len(y)), X] if certified["intercept"] else X
        ours = jr.infer(jr.OLS(intercept=certified["intercept"]), X, y)
        learnt = LinearRegression(fit_intercept=certified["intercept"]).fit(X, y)
        peers = [np.linalg.lstsq(terms, y)[0], sm.OLS(y, terms).fit().params, np.r_[learnt.intercept_, learnt.coef_]]
        found = [digits(each, certified["coef"]) for each in (np.r_[ours.fit.intercept, ours.fit.coef], *peers)]
        exact_fit = float(certified["residual_sd"]) == 0
        errors = "exact fit" if exact_fit else f"{digits(ours.full_cov.diagonal() ** 0.5, certified['stderr']):.1f}"
        print(
            f"| {name} | "
            + " | ".join(f"{each:.1f}" for each in (ceilings[name]["ceiling"], *found))
            + f" | {errors} |"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
