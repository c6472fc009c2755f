"""`jaxreg compare`. Each method is tuned inside each outer fold, so no row helps to choose its own prediction."""

import argparse
import warnings
from typing import Any

import numpy as np

import jaxreg as jr
from jaxreg.base.inputs import as_count
from jaxreg.base.tables import aligned, with_error
from jaxreg.cli.methods import estimator_for
from jaxreg.cli.output import check_outputs, note, print_json
from jaxreg.cli.training import Training, read_training

_FEWEST_ROWS = 4
_ROUNDING = 1e-9


def run(options: argparse.Namespace) -> None:
    check_outputs([options.file], options.plot)
    folds, seed = as_count(options.folds, "--folds", 2), as_count(options.seed, "--seed", 0)
    if options.plot:
        from jaxreg.cli import figures

        figures.check_format(options.plot)
    data = read_training(options)
    used = np.ones(len(data.y), bool) if data.weights is None else data.weights > 0
    if used.sum() < _FEWEST_ROWS:
        raise ValueError(f"Nested validation needs at least {_FEWEST_ROWS} rows, but there are {used.sum()}.")
    folds, labels = min(folds, int(used.sum())), np.zeros(len(used), int)
    labels[used] = np.random.default_rng(seed).permutation(used.sum()) % folds
    cv = jr.ByGroup(labels)
    losses = {method: _squared_errors(method, data, cv)[used] for method in dict.fromkeys(options.methods)}
    results = _ranked(losses, np.ones(len(used)) if data.weights is None else data.weights[used])
    if options.plot:
        figures.save_comparison(options.plot, results, data.target)

    if options.json:
        print_json(data.facts() | {"folds": folds, "seed": seed, "methods": results})
        return
    rows = [
        [
            each["method"],
            with_error(each["mse"], each["std_error"]),
            with_error(each["excess"], each["paired_std_error"]),
        ]
        for each in results
    ]
    rows[0][-1] = "best"
    print(f"{data.title()}: nested validation in {folds} folds\n")
    print(aligned(["method", "MSE (std. error)", "above best (paired std. error)"], rows))
    print("\nA gap under two paired standard errors may be chance.", *data.notes(), sep="\n")


def _squared_errors(method: str, data: Training, cv: jr.ByGroup) -> np.ndarray:
    with warnings.catch_warnings(record=True, action="always", category=jr.FitWarning) as raised:
        predictions = jr.cv_predict(estimator_for(method), data.X, data.y, cv=cv, weights=data.weights)
    for message in dict.fromkeys(str(each.message) for each in raised or ()):
        note(f"warning: {method}: {message}")
    return (data.y - np.asarray(predictions)) ** 2


def _mean_and_error(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    shares = weights / weights.sum()
    mean = shares @ values
    return float(mean), float(np.linalg.norm(shares * (values - mean)) * np.sqrt(len(values) / (len(values) - 1)))


def _ranked(losses: dict[str, np.ndarray], weights: np.ndarray) -> list[dict[str, Any]]:
    order = sorted(losses, key=lambda method: weights @ losses[method])
    best, results = losses[order[0]], []
    for method in order:
        mse, error = _mean_and_error(losses[method], weights)
        # Methods that reach the same fit, as OLS and PCR may, differ by rounding alone.
        gaps = losses[method] - best
        excess, paired = _mean_and_error(gaps * (abs(gaps).max() > _ROUNDING * mse), weights)
        results.append({"method": method, "mse": mse, "std_error": error, "excess": excess, "paired_std_error": paired})
    return results
