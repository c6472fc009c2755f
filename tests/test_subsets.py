import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_close, exact_ridge, table

import jaxreg as jr


def rss_of(X, y, weights, columns, intercept=True):
    design = np.column_stack([np.full(len(y), float(intercept)), X[:, sorted(columns)]]) * np.sqrt(weights)[:, None]
    target = y * np.sqrt(weights)
    return ((target - design @ np.linalg.lstsq(design, target, rcond=1e-10)[0]) ** 2).sum()


def awkward(seed, n, p):
    rng = np.random.default_rng(seed)
    X, y = table(rng, n, p)
    if seed % 2:
        X[:, 2], X[:, 4] = X[:, 0], 0.1
    return X, y + 2 * rng.normal(size=n), rng.integers(1, 4, n) * (np.arange(n) != 1) * 1.0


@given(st.integers(0, 10**6), st.sampled_from([(20, 6), (5, 7)]))
def test_best_subset_equals_enumeration(seed, shape):
    X, y, weights = awkward(seed, *shape)
    fits = jax.device_get(jr.path(jr.BestSubset(), X, y, weights=weights))
    for size, rss in enumerate(fits.rss):
        least = min(rss_of(X, y, weights, subset) for subset in itertools.combinations(range(shape[1]), size))
        assert rss == pytest.approx(least, abs=1e-9 * fits.rss[0])
        assert np.count_nonzero(fits.coef[size]) <= size


@given(st.integers(0, 10**6), st.sampled_from(["forward", "backward", "both"]), st.sampled_from(["aic", "bic", "cp"]))
def test_stepwise_equals_refitting(seed, direction, criterion):
    X, y, weights = awkward(seed, 20, 7)
    usable = set(range(7)) - ({2, 4} if seed % 2 else set())
    variance = rss_of(X, y, weights, usable) / (19 - 1 - len(usable))

    def value(columns):
        rss, terms = rss_of(X, y, weights, columns), len(columns) + 1
        penalty = 2 if criterion == "aic" else np.log(19)
        return rss / variance - 19 + 2 * terms if criterion == "cp" else 19 * np.log(rss / 19) + penalty * terms

    sets = [set() if direction == "forward" else usable]
    while True:
        moves = {"forward": usable - sets[-1], "backward": sets[-1], "both": usable}[direction]
        best = min((sets[-1] ^ {column} for column in moves), key=value, default=sets[-1])
        if value(best) >= value(sets[-1]):
            break
        sets.append(best)
    fit = jr.fit(jr.Stepwise(direction, criterion), X, y, weights=weights)
    assert set(np.flatnonzero(fit.coef)) == sets[-1] and fit.lam == len(sets[-1])
    assert [{column} for column in fit.trace.column.tolist()] == [a ^ b for a, b in itertools.pairwise(sets)]
    assert_close(fit.trace.value, [value(columns) for columns in sets], 1e-9)


def test_r(reference, prostate):
    X, y, *_ = prostate
    expected = reference("r/selection.json")
    estimators = {"exhaustive": jr.BestSubset(), "forward": jr.Stepwise("forward"), "backward": jr.Stepwise("backward")}
    for name, estimator in estimators.items():
        fits = jax.device_get(jr.path(estimator, X, y))
        for case in expected["leaps"][name]:
            size = case["size"]
            assert_close([fits.intercept[size], *fits.coef[size], fits.rss[size]], [*case["coef"], case["rss"]], 1e-10)
    for case in expected["step"]:
        trace = jr.fit(jr.Stepwise(case["direction"], case["criterion"]), X, y).trace
        steps = zip(trace.added.tolist(), trace.column.tolist(), strict=True)
        assert [f"{'+' if added else '-'} {expected['predictors'][column]}" for added, column in steps] == case["steps"]
        assert_close(trace.value, case["values"], 1e-10)


def test_stepping_back_mends_a_greedy_first_choice(rng):
    X = rng.normal(size=(50, 5))
    y = X[:, 0] + X[:, 1] + 0.01 * rng.normal(size=50)
    X[:, 2] = y + 0.5 * X[:, 2]
    assert np.flatnonzero(jr.fit(jr.Stepwise("forward", size=3), X, y).coef).tolist() == [0, 1, 2]
    both = jr.fit(jr.Stepwise("both", size=4), X, y)
    assert both.trace.column[0] == both.trace.column[3] == 2 and not both.trace.added[3]
    assert_close(jr.path(jr.Stepwise("both"), X, y).coef[4], both.coef)


def test_exact_fits_and_near_collinear_columns(rng):
    X = rng.normal(size=(30, 8))
    for direction in ("forward", "backward", "both"):
        assert np.flatnonzero(jr.fit(jr.Stepwise(direction), X, X[:, 1] - X[:, 5] + 1e3).coef).tolist() == [1, 5]
        assert not jr.fit(jr.Stepwise(direction), X, np.full(30, 0.1)).coef.any()
    X[:, 6] = X[:, 3] + 1e-9 * X[:, 6]
    y = 1e9 * (X[:, 6] - X[:, 3]) + 0.1 * rng.normal(size=30)
    assert_close(jr.fit(jr.BestSubset(2), X, y).coef[np.array([3, 6])], exact_ridge(X[:, [3, 6]], y).coef, 1e-5)


def test_the_one_standard_error_rule_prefers_fewer_columns(rng):
    X = rng.normal(size=(40, 6))
    y = X @ [3, 0.3, 0.2, 0, 0, 0] + rng.normal(size=40)
    fit = jr.fit(jr.Tuned(jr.Stepwise("forward"), rule="1se"), X, y)
    best = fit.curve.error.argmin()
    assert fit.lam == np.flatnonzero(fit.curve.error <= (fit.curve.error + fit.curve.std_error)[best])[0]


@pytest.mark.parametrize(
    ("estimator", "shape", "message"),
    [
        (jr.BestSubset(20), (100, 60), "Use Stepwise"),
        (jr.Tuned(jr.BestSubset()), (100, 60), "Use Stepwise"),
        (jr.BestSubset(4), (10, 3), "must not exceed the 3 columns"),
        (jr.PCR(1.5), (10, 3), "must be whole"),
        (jr.Stepwise("backward"), (5, 8), "needs more than 9 rows"),
        (jr.Stepwise("forward", "cp"), (9, 8), "needs more than 9 rows"),
        (jr.Stepwise("sideways"), (10, 3), "direction must be one of"),
        (jr.ConstrainedRidge(1.0, df=2), (10, 3), "one of bound, df and fraction"),
        (jr.ConstrainedRidge(df=0.5), (10, 3), "counts the intercept"),
        (jr.ElasticNet(1.0, -1.0), (10, 3), "l2 must not be negative"),
        (jr.GradientDescent(5, 100.0), (10, 3), "diverges"),
    ],
)
def test_refusals(rng, estimator, shape, message):
    with pytest.raises(ValueError, match=message):
        jr.fit(estimator, *table(rng, *shape))
