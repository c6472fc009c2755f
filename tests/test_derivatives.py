"""First and second derivatives in every argument at once, against the textbook formula."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_close, table, textbook_ridge

import jaxreg as jr


def summary(*parts):
    return sum(jnp.sin(part + index).sum() for index, part in enumerate(parts))


def penalty(lam):
    return jr.PerFeature(lam) if lam.ndim else lam


def fit_summary(options, X, y, lam, weights):
    fit = jr.fit(jr.Ridge(penalty(lam), **options), X, y, weights=weights)
    return summary(fit.coef, fit.intercept, fit.rss / 10, fit.df)


def textbook_fit_summary(options, X, y, lam, weights):
    coef, intercept, rss, df, _ = textbook_ridge(X, y, lam, weights, **options)
    return summary(coef, intercept, rss / 10, df)


def risk_summary(options, X, mean, lam, weights):
    beta, at = jnp.cos(X[0] + mean[0]), X[:2] ** 2 / 10
    estimator = jr.Ridge(penalty(lam), **options)
    risk = jr.risk(estimator, X, beta, weights[0], at=at, mean=mean, mean_at=mean[:2], weights=weights)
    return summary(risk.bias2 / 10, risk.variance / 10)


def textbook_risk_summary(options, X, mean, lam, weights):
    at, centre = X[:2] ** 2 / 10, options.get("intercept", True)
    coef, intercept, _, _, on_y = textbook_ridge(X, mean, lam, weights, **options)
    share = centre * weights / weights.sum()
    smoother = (at - share @ X) @ on_y + share
    variance = weights[0] ** 2 * (smoother**2 / weights).sum(1).mean()
    return summary(((at @ coef + intercept - mean[:2]) ** 2).mean() / 10, variance / 10)


def second_order(function):
    """The gradient, and the Hessian times a direction."""
    return jax.jit(lambda point, direction: jax.jvp(jax.grad(lambda point: function(*point)), (point,), (direction,)))


def designs(rng, n, p, standardize):
    X = table(rng, n, p)[0]
    yield X / X.std(0)
    orthogonal = np.linalg.qr(np.c_[np.ones(max(n, p + 1)), rng.normal(size=(max(n, p + 1), min(n, p)))])[0][:, 1:]
    yield orthogonal if n > p else orthogonal.T[:, :p]
    yield np.c_[X[:, :1], X[:, :-1]] / 5
    yield np.r_[X[:1], X[:-1]] / 5
    if not standardize:
        yield np.c_[np.zeros(n), X[:, 1:]] / 5


@pytest.mark.thorough
@pytest.mark.parametrize("shape", [(9, 4), (4, 6)], ids=["tall", "wide"])
@pytest.mark.parametrize("per_feature", [False, True], ids=["plain", "per_feature"])
@pytest.mark.parametrize(
    ("ours", "textbook"),
    [(fit_summary, textbook_fit_summary), (risk_summary, textbook_risk_summary)],
    ids=["fit", "risk"],
)
def test_second_order_in_everything(rng, shape, per_feature, ours, textbook):
    options = {"intercept": False, "standardize": True} if per_feature else {}
    ours, textbook = second_order(partial(ours, options)), second_order(partial(textbook, options))
    n, p = shape
    lam = np.r_[rng.uniform(1, 2, p - 1), 0] if per_feature else np.array(0.7)
    for X in designs(rng, n, p, per_feature):
        point = (X, rng.normal(size=n), lam, rng.uniform(0.5, 2, n))
        direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), point)
        for actual, expected in zip(*(jax.tree.leaves(f(point, direction)) for f in (ours, textbook)), strict=True):
            assert_close(actual, expected, 1e-8)


@pytest.mark.parametrize("shape", [(9, 4), (4, 6)], ids=["tall", "wide"])
def test_at_lam_zero(rng, shape):
    """Wide data have only the dual formula there."""
    X, y = table(rng, *shape)

    def textbook(X, lam):
        if shape[0] > shape[1]:
            return jnp.linalg.solve(X.T @ X + lam * jnp.eye(shape[1]), X.T @ y).sum()
        return (X.T @ jnp.linalg.solve(X @ X.T + lam * jnp.eye(shape[0]), y)).sum()

    def ours(X, lam):
        return jr.fit(jr.Ridge(lam, intercept=False), X, y).coef.sum()

    point, direction = (X, 0.0), (rng.normal(size=shape), 1.0)
    for actual, expected in zip(
        *(jax.tree.leaves(second_order(f)(point, direction)) for f in (ours, textbook)), strict=True
    ):
        assert_close(actual, expected, 1e-8)


@pytest.mark.thorough
@pytest.mark.parametrize("lam", [0.0, 2.0])
def test_risk_in_lam_alone(rng, lam):
    X, beta = table(rng, 9, 4)[0], rng.normal(size=4)

    def textbook(lam):
        coef, *_, on_y = textbook_ridge(X, X @ beta, lam)
        return ((coef - beta) ** 2).sum() + 4 * (on_y**2).sum()

    for derivative in (jax.grad, jax.hessian):
        assert_close(
            derivative(lambda lam: jr.risk(jr.Ridge(lam), X, beta, 2.0).mse)(lam), derivative(textbook)(lam), 1e-9
        )


@pytest.mark.thorough
def test_a_lam_derivative_can_be_differentiated_in_x(rng):
    X, beta = table(rng, 9, 3)[0], rng.normal(size=3)

    def textbook(lam, X):
        coef, *_, on_y = textbook_ridge(X, X @ beta, lam)
        return ((coef - beta) ** 2).sum() + (on_y**2).sum()

    mixed = [
        jax.jit(jax.grad(jax.grad(f), 1))(0.5, X)
        for f in (lambda lam, X: jr.risk(jr.Ridge(lam), X, beta, 1.0).mse, textbook)
    ]
    assert_close(*mixed, 1e-9)


@pytest.mark.thorough
@pytest.mark.parametrize("shape", [(40, 5), (6, 30)], ids=["tall", "wide"])
def test_float32_layer_with_dead_and_twin_units_and_a_small_lam(rng, shape):
    X, y = np.float32(10 * rng.normal(size=shape)), np.float32(rng.normal(size=shape[0]))
    X[:, 0], X[:, 1] = 0, X[:, 2]
    ours = jax.jit(jax.grad(lambda X, lam: (jr.fit(jr.Ridge(lam), X, y).coef ** 2).sum(), (0, 1)))(X, np.float32(1e-3))
    exact = jax.grad(lambda X, lam: (textbook_ridge(X, y.astype(float), lam)[0] ** 2).sum(), (0, 1))(
        X.astype(float), 1e-3
    )
    assert ours[0].dtype == np.float32
    assert_close(ours[0][:, 3:], exact[0][:, 3:], 1e-4)
    assert_close(ours[1], exact[1], 1e-4)


@pytest.mark.thorough
def test_per_target_penalties_and_compressed_data(rng):
    X, Y = table(rng, 9, 3, targets=2)

    def ours(X, Y, lams):
        fit = jr.fit(jr.Ridge(jr.PerTarget(lams)), jr.compress(X, Y))
        return summary(fit.coef.T, fit.df)

    def textbook(X, Y, lams):
        coef, _, _, df, _ = jax.vmap(textbook_ridge, (None, 1, 0))(X, Y, lams)
        return summary(coef, df)

    gradients = [jax.jit(jax.grad(f, (0, 1, 2)))(X, Y, np.array([0.0, 3.0])) for f in (ours, textbook)]
    for actual, expected in zip(*gradients, strict=True):
        assert_close(actual, expected, 1e-9)


def test_oracle_follows_the_truth():
    """For one column the best lam is sigma**2 / beta**2."""
    best = jax.jit(jax.hessian(lambda sigma: jr.oracle(jr.Ridge(), [0, 1, 2, 3], [0.5], sigma).lam))
    assert_close(best(1.5), 2 / 0.5**2, 1e-8)


@pytest.mark.thorough
@pytest.mark.parametrize("mapped", [jax.lax.map, lambda f, x: jax.vmap(f)(x)], ids=["scan", "vmap"])
def test_second_order_from_outside_a_map_under_strict_promotion(rng, mapped):
    batch, y, direction = rng.normal(size=(2, 7, 2)), rng.normal(size=7), rng.normal(size=(2, 7, 2))

    def curvature(coef):
        return second_order(lambda batch: (mapped(coef, batch) ** 2).sum())((batch,), (direction,))[1][0]

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        ours = curvature(lambda X: jr.fit(jr.Ridge(), X, y).coef)
    assert_close(ours, curvature(lambda X: textbook_ridge(X, y, 1.0)[0]), 1e-9)
