"""Fits, weight decay and exact risk."""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg as jr
from experiments.benchmarks.harness import Race, Row, peers, table


def ridge(n: int, p: int, dtype: Any = np.float64) -> Race:
    X, y = table(n, p, dtype=dtype)
    return Race(
        lambda: jr.fit(jr.Ridge(1.0), X, y).coef,
        lambda: peers().Ridge(1.0).fit(X, y).coef_,
        tolerance=1e-8 if dtype == np.float64 else 1e-3,
    )


def ols(n: int, p: int) -> Race:
    X, y = table(n, p)
    return Race(lambda: jr.fit(jr.OLS(), X, y).coef, lambda: peers().LinearRegression().fit(X, y).coef_)


def first_call(n: int, p: int) -> Race:
    X, y = table(n, p)

    @jax.jit
    def bare(X: Any, y: Any, lam: Any) -> Any:
        X, y = X - X.mean(0), y - y.mean()
        return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(X.T @ X + lam * jnp.eye(p)), X.T @ y)

    def cold(function: Any) -> Any:
        jax.clear_caches()
        return function()

    return Race(partial(cold, lambda: jr.fit(jr.Ridge(1.0), X, y).coef), partial(cold, lambda: bare(X, y, 1.0)))


def weight_decay(n: int, p: int, steps: int = 500) -> Race:
    X, y = table(n, p)
    estimator = jr.WeightDecay(1.0, optax.sgd(0.02, momentum=0.9), tol=0.0, max_steps=steps)
    # The columns have variance 2 and the peer's loss has no factor 1/2, so this is the same step.
    optimizer = optax.chain(optax.add_decayed_weights(2 / n), optax.sgd(0.005, momentum=0.9))

    @jax.jit
    def on_rows(X: Any, y: Any) -> Any:
        X, y = X - X.mean(0), y - y.mean()

        def step(carry: Any, _: Any) -> Any:
            coef, state = carry
            gradient = jax.grad(lambda coef: ((y - X @ coef) ** 2).mean())(coef)
            updates, state = optimizer.update(gradient, state, coef)
            return (optax.apply_updates(coef, updates), state), None

        return jax.lax.scan(step, (jnp.zeros(p), optimizer.init(jnp.zeros(p))), length=steps)[0][0]

    def ours() -> Any:
        with warnings.catch_warnings(action="ignore", category=jr.FitWarning):  # tol=0 makes it take every step.
            return jr.fit(estimator, X, y).coef

    return Race(ours, lambda: on_rows(X, y))


def risk_gradient(n: int, p: int) -> Race:
    X, lams = table(n, p)[0], np.logspace(-1, 4, 100)
    beta = np.random.default_rng(1).normal(size=p) / 10

    @jax.jit
    def by_solve(X: Any, lams: Any) -> Any:
        gram = (X - X.mean(0)).T @ (X - X.mean(0))

        def mse(lam: Any) -> Any:
            inverse = jnp.linalg.solve(gram + lam * jnp.eye(p), jnp.eye(p))
            return ((lam * inverse @ beta) ** 2).sum() + jnp.trace(inverse) - lam * (inverse**2).sum()

        return jax.vmap(jax.value_and_grad(mse))(lams)

    @jax.jit
    def ours(X: Any, lams: Any) -> Any:
        return jax.vmap(jax.value_and_grad(lambda lam: jr.risk(jr.Ridge(lam), X, beta, 1.0).mse))(lams)

    return Race(lambda: ours(X, lams), lambda: by_solve(X, lams))


ROWS = [
    *(
        Row(f"ridge, {n:,} x {p:,}", "scikit-learn `Ridge`", target, partial(ridge, n, p))
        for n, p, target in [
            (200_000, 100, 2),
            (1_000_000, 20, 2),
            (20_000, 1000, 1.2),
            (1000, 20_000, 1.2),
            (100, 10, 5),
        ]
    ),
    Row("ridge, 300,000 x 60, float32", "scikit-learn `Ridge`", 2, partial(ridge, 300_000, 60, np.float32)),
    Row("ridge, 5,000 x 30", "scikit-learn `Ridge`", None, partial(ridge, 5000, 30)),
    Row("first call, 100 x 10", "a bare jitted Cholesky ridge", 1 / 3, partial(first_call, 100, 10)),
    Row("OLS, 200,000 x 100", "scikit-learn `LinearRegression`", 8, partial(ols, 200_000, 100)),
    Row("weight decay, 500 steps, 20,000 x 200", "optax on the rows", 15, partial(weight_decay, 20_000, 200)),
    Row(
        "risk and gradient, 100 lambdas, 2,000 x 200", "`vmap(grad)` of `solve`", 10, partial(risk_gradient, 2000, 200)
    ),
]
