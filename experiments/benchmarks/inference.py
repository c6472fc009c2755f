"""Inference and design."""

from functools import partial
from typing import Any

import jax
import numpy as np
import statsmodels.api as sm

import jaxreg as jr
from experiments.benchmarks.harness import Race, Row, table


def inference(n: int, p: int) -> Race:
    X, y = table(n, p)

    def ours() -> Any:
        result = jr.infer(jr.OLS(), X, y)
        return np.column_stack([result.stderr, result.p, result.confint])

    def peer() -> Any:
        result = sm.OLS(y, sm.add_constant(X)).fit()
        return np.column_stack([result.bse, result.pvalues, result.conf_int()])[1:]

    return Race(ours, peer)


def fedorov(terms: np.ndarray, runs: int) -> np.ndarray:
    """From one random start, make the best swap until none helps."""
    chosen = np.random.default_rng(0).choice(len(terms), runs, replace=False)
    while True:
        image = terms @ np.linalg.inv(terms[chosen].T @ terms[chosen])
        variances = (image * terms).sum(1)
        ratios = np.outer(1 - variances[chosen], 1 + variances) + (image[chosen] @ terms.T) ** 2
        run, candidate = np.unravel_index(ratios.argmax(), ratios.shape)
        if ratios[run, candidate] < 1 + 1e-9:
            return terms[chosen]
        chosen[run] = candidate


def optimal_design(candidates: int, runs: int) -> Race:
    """A cubic in three factors. The difference is our shortfall in log determinant per term.

    Either search is lucky with some candidates, so the figures are for five sets of them.
    """
    sets = [jr.designs.polynomial(each, 3) for each in np.random.default_rng(0).uniform(-1, 1, (5, candidates, 3))]

    def criterion(designs: Any) -> float:
        return np.mean([np.linalg.slogdet(terms.T @ terms)[1] / terms.shape[1] for terms in designs])

    return Race(
        lambda: [jr.design(jax.random.key(0), X, runs).points for X in sets],
        lambda: [fedorov(sm.add_constant(X), runs) for X in sets],
        tolerance=0,
        disagreement=lambda ours, theirs: criterion(theirs) - criterion(map(sm.add_constant, ours)),
    )


ROWS = [
    Row("infer, 200,000 x 100", "statsmodels `OLS`", 5, partial(inference, 200_000, 100)),
    Row("infer, 100 x 10", "statsmodels `OLS`", 2, partial(inference, 100, 10)),
    Row(
        "five designs, 50 runs from 10,000 candidates, 20 terms",
        "Fedorov's exchange in NumPy",
        2,
        partial(optimal_design, 10_000, 50),
    ),
]
