"""What holds for every estimator."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_close, table

import jaxreg as jr

# Each maker takes one number, so that derivatives and recompilation can be tested alike.
MAKERS = {
    "ols": lambda _: jr.OLS(),
    "ridge": jr.Ridge,
    "per_group": lambda lam: jr.Ridge(jr.PerGroup(lam * np.float32([1, 0]), [0, 0, 1]), standardize=True),
    "weight_decay": jr.WeightDecay,
    "tuned": lambda lam: jr.Tuned(jr.Ridge(lam)),
    "constrained": lambda bound: jr.ConstrainedRidge(bound / 100),
    "lasso": jr.Lasso,
    "elastic_net": lambda lam: jr.ElasticNet(lam, lam),
    "stepwise": lambda _: jr.Stepwise(),
    "best_subset": lambda _: jr.BestSubset(2),
    "pcr": lambda _: jr.PCR(2),
    "descent": jr.GradientDescent,
}
every_estimator = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@pytest.fixture
def data(rng):
    return table(rng, 24, 3)


@every_estimator
def test_jit_and_vmap_agree_with_eager_and_a_bad_lane_stays_alone(make, data):
    X, y = data
    lanes = np.stack([X, X[::-1], np.where(X > 0, np.nan, np.inf)])
    batch = jax.jit(jax.vmap(lambda X: jr.fit(make(2.0), X, y)))(lanes)
    for lane in range(2):
        eager = jr.fit(make(2.0), lanes[lane], y)
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(eager))
        assert_close([*batch.coef[lane], batch.rss[lane], batch.df[lane]], [*eager.coef, eager.rss, eager.df], 1e-8)
    assert batch.status.invalid_input.tolist() == [False, False, True]
    assert jnp.isnan(batch.coef[2]).all()


@pytest.mark.thorough
@every_estimator
def test_gradient_matches_differences(make, data, rng):
    (X, y), step = data, 1e-4
    direction = rng.normal(size=X.shape) * X.std(0)

    def loss(t):
        return jr.fit(make(2.0 + t), X + t * direction, y).coef.sum()

    assert_close(jax.jit(jax.grad(loss))(0.0), (loss(step) - loss(-step)) / (2 * step), 1e-4)


@every_estimator
def test_float32_stays_float32_and_a_new_setting_compiles_nothing(make, data, compilations):
    X, y = (np.float32(part) for part in data)
    result = jr.fit(make(2.0), X, y)
    assert {leaf.dtype for leaf in jax.tree.leaves(result) if leaf.dtype.kind == "f"} == {np.dtype(np.float32)}
    assert_close(result.coef, jr.fit(make(2.0), *data).coef, 1e-3)
    compilations.clear()
    jr.fit(make(3.0), X, y)
    assert not compilations


def test_a_new_number_of_rows_compiles_nothing(rng, compilations):
    for n in (20, 40_000):
        jr.fit(jr.Ridge(), *table(rng, n, 3))
    compilations.clear()
    for n in (21, 50_000):
        jr.fit(jr.Ridge(), *table(rng, n, 3))
    assert not compilations


def test_bad_settings_under_jit_give_nan_and_a_flag(data):
    fit = jax.jit(lambda lam, weights: jr.fit(jr.Ridge(lam), *data, weights=weights))
    for lam, weights in [
        (-1e-3, np.ones(24)),
        (1.0, np.r_[-0.1, np.ones(23)]),
        (1.0, np.zeros(24)),
        (1.0, -np.ones(24)),
    ]:
        result = fit(lam, weights)
        assert result.status.invalid_input and jnp.isnan(result.coef).all()


KERNELS = {
    **{name: lambda lam, X, y, make=make: jr.fit(make(lam), X, y).coef for name, make in MAKERS.items()},
    "minibatch": lambda lam, X, y: jr.fit(jr.WeightDecay(lam, batch_size=4), X, y).coef,
    "wide": lambda lam, X, y: jr.fit(jr.Ridge(lam), X[:3], y[:3]).df,
    "path_and_predict": lambda lam, X, y: jr.predict(jr.path(jr.Ridge(), jr.compress(X, y), grid=lam[None]), X),
    "risk": lambda lam, X, y: jr.risk(jr.Ridge(lam), X, y[:3], 1.0, at=X).mse,
    "folds": lambda lam, X, y: jr.cv_error(jr.Ridge(lam), X, y, cv=jr.KFold(3)),
    "groups": lambda lam, X, y: jr.fit(jr.Tuned(MAKERS["per_group"](lam), jr.Evidence()), X, y).coef,
    "infer": lambda lam, X, y: jr.infer(jr.Ridge(lam), X, y, cov="HC3").stderr,
    "oracle": lambda lam, X, y: jr.oracle(jr.Ridge(), X, y[:3], lam).lam,
}


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_every_float32_product_on_cuda_has_full_precision(kernel, data):
    both = jax.value_and_grad(lambda *arguments: kernel(*arguments).sum(), (0, 1, 2))
    arguments = (np.float32(2), *(np.float32(part) for part in data))
    program = jax.jit(both).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*f32>.*", program)
    assert products
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []
