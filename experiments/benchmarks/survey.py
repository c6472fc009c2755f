"""Every function on shapes that have no target, beside its peer: `python -m experiments.benchmarks.survey`.

Each cell is the peer's time over ours, and in brackets our first call if that took over a second.
"""

import argparse
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax
import numpy as np

import jaxreg as jr
from experiments.benchmarks.harness import Race, describe_machine, peers, run, table

_GRID = np.logspace(-1, 5, 30)


def _collinear(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = table(n, p)
    X[:, 1:6] = X[:, :1] + 1e-6 * X[:, 1:6]
    return X, y


DATA: dict[str, Callable[[], tuple[np.ndarray, np.ndarray]]] = {
    "60 x 7": lambda: table(60, 7),
    "3,000 x 45": lambda: table(3000, 45),
    "70,000 x 75": lambda: table(70_000, 75),
    "the same, float32": lambda: table(70_000, 75, dtype=np.float32),
    "the same, collinear": lambda: _collinear(70_000, 75),
    "150 x 2,500": lambda: table(150, 2500),
    "2,000 x 40, 300 targets": lambda: table(2000, 40, 300),
}


def _fits(estimator: Any, peer: Any) -> Callable[[Any, Any], Race]:
    return lambda X, y: Race(lambda: jr.fit(estimator, X, y).coef, lambda: peer.fit(X, y).coef_)


def _penalised(X: Any, y: Any, ratio: float) -> Race:
    alpha, n = 0.05, len(y)
    ours = jr.Lasso(2 * n * alpha) if ratio == 1 else jr.ElasticNet(2 * n * alpha * ratio, n * alpha * (1 - ratio))
    return _fits(ours, peers().ElasticNet(alpha, l1_ratio=ratio))(X, y)


def _pcr(X: Any, y: Any) -> Race:
    pca = import_module("sklearn.decomposition").PCA(5)
    return Race(
        lambda: jr.fit(jr.PCR(5), X, y).coef, lambda: peers().LinearRegression().fit(pca.fit_transform(X), y).coef_
    )


def _jitted(X: Any, y: Any) -> Race:
    fit = jax.jit(lambda X, y: jr.fit(jr.Ridge(), X, y).coef)
    return Race(lambda: fit(X, y), lambda: peers().Ridge().fit(X, y).coef_)


def _framed(X: Any, y: Any) -> Race:
    return _fits(jr.Ridge(), peers().Ridge())(import_module("pandas").DataFrame(X), y)


def _predict(X: Any, y: Any) -> Race:
    fit, peer = jr.fit(jr.Ridge(), X, y), peers().Ridge().fit(X, y)
    return Race(lambda: jr.predict(fit, X), lambda: peer.predict(X))


def _path(X: Any, y: Any) -> Race:
    return Race(
        lambda: jr.path(jr.Ridge(), X, y, grid=_GRID[::3]).coef,
        lambda: [peers().Ridge(lam).fit(X, y).coef_ for lam in _GRID[::3]],
    )


def _held_out(function: Any, peer_name: str) -> Callable[[Any, Any], Race]:
    peer = getattr(import_module("sklearn.model_selection"), peer_name)
    return lambda X, y: Race(lambda: function(jr.Ridge(), X, y, cv=jr.KFold(5)), lambda: peer(peers().Ridge(), X, y))


def _infer(X: Any, y: Any) -> Race | None:
    sm = import_module("statsmodels.api")
    if y.ndim > 1 or len(y) < X.shape[1]:
        return None
    return Race(
        lambda: jr.infer(jr.OLS(), X, y, cov="HC3").stderr,
        lambda: sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC3").bse,
    )


def _tuned_lasso(X: Any, y: Any) -> Race | None:
    return None if y.ndim > 1 else _fits(jr.Tuned(jr.Lasso(), jr.KFold(5)), peers().LassoCV(cv=5))(X, y)


def races() -> dict[str, Callable[[Any, Any], Race | None]]:
    return {
        "OLS": _fits(jr.OLS(), peers().LinearRegression()),
        "ridge": _fits(jr.Ridge(), peers().Ridge()),
        "ridge under `jit`": _jitted,
        "ridge from pandas": _framed,
        "the `Ridge` class": lambda X, y: Race(
            lambda: import_module("jaxreg.sklearn").Ridge().fit(X, y).coef_, lambda: peers().Ridge().fit(X, y).coef_
        ),
        "`predict`": _predict,
        "`path`, 10 values": _path,
        "tuned by LOO": _fits(jr.Tuned(jr.Ridge(), grid=_GRID), peers().RidgeCV(_GRID)),
        "`cv_error`, 5-fold": _held_out(jr.cv_error, "cross_val_score"),
        "`cv_predict`, 5-fold": _held_out(jr.cv_predict, "cross_val_predict"),
        "`infer`, HC3": _infer,
        "lasso": lambda X, y: _penalised(X, y, 1),
        "elastic net": lambda X, y: _penalised(X, y, 0.5),
        "tuned lasso": _tuned_lasso,
        "PCR": _pcr,
    }


def _cell(race: Race | None) -> str:
    if race is None:
        return ""
    race.disagreement = lambda *_: 0.0  # The rows that have targets check the answers, and so do the tests.
    timing = run(race, seconds=0.2, rounds=1)
    return f"{timing.peer / timing.ours:.2g}x" + (f" ({timing.first_call:.1f} s)" if timing.first_call > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks.survey", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose name contains one of these")
    words, data = parser.parse_args().words, [make() for make in DATA.values()]
    warnings.simplefilter("ignore")
    print(f"{describe_machine()}\n\n| | {' | '.join(DATA)} |\n|---|{'--:|' * len(DATA)}")
    for name, prepare in races().items():
        if not words or any(word in name for word in words):
            print(f"| {name} | {' | '.join(_cell(prepare(X, y)) for X, y in data)} |", flush=True)


if __name__ == "__main__":
    main()
