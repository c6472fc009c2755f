import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from oracles import B, W, assert_close, exact_ridge, table, textbook_ridge

import jaxreg as jr
from jaxreg.base import progress
from jaxreg.selection import criterion

pytestmark = pytest.mark.filterwarnings("ignore:a row has leverage 1")


def refit_predictions(X, y, lam, labels, weights, loo=False, **options):
    """Brute force in high precision. Label -1 is never held out."""
    if loo and options.pop("standardize", False):
        mean = np.average(X, 0, weights)
        variance = np.average((X - mean) ** 2, 0, weights)
        X = X / np.sqrt(np.where(variance > 1e-20 * mean**2, variance, mean**2 + (mean == 0)))
    predictions = np.full(len(y), np.nan)
    for label in set(labels) - {-1}:
        held = labels == label
        fit = exact_ridge(X, y, lam, weights * ~held, **options)
        predictions[held] = X[held] @ fit.coef + fit.intercept
    return predictions


def mean_error(predictions, y, weights):
    held = np.isfinite(predictions)
    return np.average((predictions - y)[held] ** 2, weights=weights[held])


@st.composite
def problems(draw, shapes=((10, 3), (6, 7), (5, 4))):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, p = draw(st.sampled_from(shapes))
    X, y = table(rng, n, p)
    duplicate, lone, nearly_lone, twin_rows, weighted, per_feature = rng.random(6) < 0.35
    X[:, 1] = 2 * X[:, 0] if duplicate else X[:, 1]
    X[:, 2] = np.eye(n)[2] + nearly_lone * 1e-4 * rng.normal(size=n) if lone or nearly_lone else X[:, 2]
    X[4] = X[3] if twin_rows else X[4]
    weights = rng.uniform(0.2, 3, n) * (np.arange(n) > 0) if weighted else np.ones(n)
    lam = rng.choice([0, 1, 9.0], p) if per_feature else rng.choice([0, 1e-10, 1.0, 1e4])
    return X, y, weights, lam, {"intercept": rng.random() < 0.7, "standardize": rng.random() < 0.3}


def ridge(lam, options):
    return jr.Ridge(jr.PerFeature(lam) if np.ndim(lam) else lam, **options)


@pytest.mark.thorough
@settings(max_examples=80)
@given(problems())
def test_loo_equals_refitting(problem):
    X, y, weights, lam, options = problem
    expected = refit_predictions(X, y, lam, np.arange(len(y)), weights, loo=True, **options)
    assert_close(jr.cv_predict(ridge(lam, options), X, y, weights=weights), expected, 1e-9)
    assert_close(jr.cv_error(ridge(lam, options), X, y, weights=weights), mean_error(expected, y, weights), 1e-9)


@settings(max_examples=60)
@given(problems())
def test_folds_equal_refitting(problem):
    X, y, weights, lam, options = problem
    labels = np.arange(len(y)) ** 2 % 7
    # Two distinct rows give standard deviations by chance, and so any condition number at all.
    assume(len(np.unique(X[(weights > 0) & (labels != 1)], axis=0)) > 2)
    for cv, folds in [
        (jr.ByGroup([f"run {label}" for label in labels]), labels),
        (jr.Holdout(labels == 1), (labels == 1) - 1),
    ]:
        expected = mean_error(refit_predictions(X, y, lam, folds, weights, **options), y, weights)
        assert_close(jr.cv_error(ridge(lam, options), X, y, cv=cv, weights=weights), expected, 1e-9)


jitted_error = jax.jit(jr.cv_error)


@pytest.mark.thorough
@given(problems(shapes=((10, 3), (6, 7))))
def test_compiled_routes_agree_with_the_host(problem):
    X, y, weights, lam, _ = problem
    for cv in (jr.LOO(), jr.KFold(3)):
        arguments = (jr.Ridge(np.max(lam), standardize=True), X, y)
        assert_close(
            jitted_error(*arguments, cv=cv, weights=weights), jr.cv_error(*arguments, cv=cv, weights=weights), 1e-9
        )


def test_cases():
    assert_close(jr.cv_predict(jr.Ridge(1.0), *B, weights=[1, 2, 3, 4]), [36 / 59, 121 / 68, 31 / 7, 63 / 26])
    assert_close(jr.cv_error(jr.Ridge(1.0), *B, weights=[1, 1, 0, 1]), 2.575834, 1e-6)
    assert_close(jr.cv_predict(jr.Ridge(1e-15), *W), [2.8, 2, 10 / 7])
    assert_close(jr.cv_predict(jr.Ridge(1.0), *W), [17 / 6, 23 / 11, 13 / 9])
    assert_close(jr.cv_error(jr.Ridge(1.0), *B, cv=jr.GCV()), 3.810651, 1e-6)
    assert_close(jr.cv_curve(jr.Ridge(), *B, grid=[0, 1]).error, [4.002268, 4.307574], 1e-6)
    for cv in (jr.Holdout([False, False, False, True]), jr.KFold(4)):
        assert_close(jr.cv_predict(jr.Ridge(1.0, standardize=True), [0, 1, 2, 30], [1, 3, 2, 0], cv=cv)[3], 12.875)


@pytest.mark.filterwarnings("default")
def test_leverage_one_is_the_limit_with_a_flag():
    with pytest.warns(jr.FitWarning, match="leverage 1"):
        assert_close(jr.cv_predict(jr.OLS(), *W), [2.8, 2, 10 / 7])
        assert jr.cv_curve(jr.Ridge(), *W, grid=[0.0, 1.0]).status.leverage_one
    assert jr.cv_curve(jr.Ridge(), *W, grid=[1.0]).status.ok


@pytest.mark.parametrize("shape", [(12, 3), (5, 8)])
def test_gcv_with_weights_and_on_compressed_data(rng, shape):
    (X, y), n = table(rng, *shape), shape[0] - 1
    weights = np.r_[0, rng.uniform(1, 2, n)]
    exact = exact_ridge(X, y, 0.5, weights)
    error = jr.cv_error(jr.Ridge(0.5), jr.compress(X, y, weights=weights), cv=jr.GCV())
    assert_close(error, exact.rss / weights.sum() / (1 - exact.df / n) ** 2, 1e-9)


def test_gcv_agrees_with_r(reference, prostate):
    X, y, *_ = prostate
    theirs = reference("r/lm_ridge.json")
    path = jr.path(jr.Ridge(standardize=True), X, y, grid=theirs["lambda"])
    assert_close(np.c_[path.intercept, path.coef], theirs["coef"])
    ours = jr.cv_curve(jr.Ridge(standardize=True), X, y, cv=jr.GCV(), grid=theirs["lambda"]).error
    assert_close(ours * (67 - path.df) ** 2 / 67 / (68 - path.df) ** 2, theirs["gcv"])


@pytest.mark.parametrize("key", [None, jax.random.key(3)])
def test_a_zero_weight_drops_the_row_from_the_folds(rng, key):
    (X, y), kept = table(rng, 14, 3), np.arange(14) % 5 > 0
    cv = jr.KFold(3, key)
    assert_close(jr.cv_error(jr.Ridge(), X, y, cv=cv, weights=kept), jr.cv_error(jr.Ridge(), X[kept], y[kept], cv=cv))


def test_standard_errors_and_many_targets(rng):
    X, Y = table(rng, 11, 3, targets=2)
    for cv, labels in [(jr.KFold(3), np.repeat([0, 1, 2], [4, 4, 3])), (jr.LOO(), np.arange(11))]:
        curve = jr.cv_curve(jr.Ridge(), X, Y, cv=cv, grid=[0.1, 2.0])
        losses = (refit_predictions(X, Y[:, 1], 2.0, labels, np.ones(11)) - Y[:, 1]) ** 2
        by_fold = (np.bincount(labels, losses) / np.bincount(labels))[labels]
        assert_close(
            [curve.error[1, 1], curve.std_error[1, 1]], [losses.mean(), by_fold.std() / labels.max() ** 0.5], 1e-9
        )
        assert_close(jr.cv_error(jr.Ridge(jr.PerTarget([0.1, 2.0])), X, Y, cv=cv), curve.error.diagonal())


@pytest.mark.parametrize("shape", [(12, 3), (6, 9)])
def test_more_targets_than_rows_with_the_grid_shared_among_threads(rng, monkeypatch, shape):
    X, Y = table(rng, *shape, targets=14)
    labels, grid = np.arange(len(X)) % 3, np.logspace(-2, 2, 17)
    monkeypatch.setattr(criterion, "CHUNK_CELLS", 100)
    curve = jr.cv_curve(jr.Ridge(), X, Y, cv=jr.ByGroup(labels), grid=grid)
    refits = [refit_predictions(X, Y[:, -1], lam, labels, np.ones(len(X))) for lam in grid]
    assert_close(curve.error[:, -1], ((np.array(refits) - Y[:, -1]) ** 2).mean(1), 1e-9)


@pytest.mark.thorough
def test_many_blocks_and_many_groups(rng):
    X, y = table(rng, 30_000, 40)
    X[:, 0] = np.arange(30_000) == 7
    centred = np.c_[np.ones(30_000), X - X.mean(0)]
    on_y = np.linalg.solve(centred.T @ centred + np.diag(np.r_[0, np.full(40, 3.0)]), centred.T)
    residuals = (y - centred @ (on_y @ y)) / (1 - (centred * on_y.T).sum(1))
    assert_close(jr.cv_predict(jr.Ridge(3.0), X, y), y - residuals, 1e-9)
    assert_close(jitted_error(jr.Ridge(3.0), X, y), (residuals**2).mean(), 1e-9)
    cv = jr.ByGroup(rng.integers(0, 15, 30_000))
    assert_close(
        jr.cv_error(jr.Ridge(3.0), X, y, cv=cv), ((jr.cv_predict(jr.Ridge(3.0), X, y, cv=cv) - y) ** 2).mean(), 1e-9
    )


def test_wide_data_with_a_decaying_spectrum(rng):
    X, y = rng.normal(size=(6, 6)) * np.logspace(0, -3, 6) @ rng.normal(size=(6, 9)), rng.normal(size=6)
    assert_close(jr.cv_predict(jr.Ridge(1e-9), X, y), refit_predictions(X, y, 1e-9, np.arange(6), np.ones(6)), 1e-9)


def test_other_estimators_and_functions_are_refitted(rng):
    (X, y), weights = table(rng, 12, 3), rng.uniform(1, 2, 12)
    for cv in (jr.LOO(), jr.KFold(3)):
        expected = jr.cv_error(jr.Ridge(2.0, standardize=True), X, y, cv=cv, weights=weights)
        assert_close(jr.cv_error(jr.WeightDecay(2.0, standardize=True), X, y, cv=cv, weights=weights), expected, 1e-7)
    interleaved = jr.cv_error(jr.OLS(intercept=False), X, y, cv=jr.ByGroup(np.arange(12) % 10))
    assert_close(jr.cv_error(lambda X, y: np.linalg.lstsq(X, y)[0], X, y), interleaved, 1e-9)
    weighted = jr.cv_error(
        lambda X, y, weights: jr.fit(jr.Ridge(), X, y, weights=weights), X, y, cv=cv, weights=weights
    )
    assert_close(weighted, jr.cv_error(jr.Ridge(), X, y, cv=cv, weights=weights), 1e-9)


def test_nested_validation(rng):
    (X, y), tuned = table(rng, 15, 3), jr.Tuned(jr.Ridge(), jr.KFold(4))
    held = np.arange(15).reshape(3, 5)
    expected = [jr.predict(jr.fit(tuned, np.delete(X, rows, 0), np.delete(y, rows)), X[rows]) for rows in held]
    assert_close(jr.cv_predict(tuned, X, y, cv=jr.KFold(3)), np.concatenate(expected), 1e-7)


def textbook_error(cv, X, y, lam):
    if isinstance(cv, jr.GCV):
        _, _, rss, df, _ = textbook_ridge(X, y, lam)
        return rss / len(y) / (1 - df / len(y)) ** 2
    labels = np.arange(len(y)) // (1 if isinstance(cv, jr.LOO) else len(y) // 3)

    def squares(held):
        coef, intercept, *_ = textbook_ridge(X, y, lam, 1.0 - held)
        return held @ (y - X @ coef - intercept) ** 2

    return jax.vmap(squares)(1.0 * (labels == np.unique(labels)[:, None])).sum() / len(y)


@pytest.mark.thorough
@pytest.mark.parametrize("shape", [(9, 3), (6, 8)], ids=["tall", "wide"])
@pytest.mark.parametrize("cv", [jr.LOO(), jr.GCV(), jr.KFold(3)], ids=["loo", "gcv", "kfold"])
def test_second_order_derivatives(rng, shape, cv):
    X, y = table(rng, *shape)
    X[:, 0], X[:, 1] = 0, X[:, 2]
    point = (X, y, 0.7)
    direction = (rng.normal(size=shape), rng.normal(size=len(y)), 1.0)
    functions = (
        lambda point: jr.cv_error(jr.Ridge(point[2]), *point[:2], cv=cv),
        lambda point: textbook_error(cv, *point),
    )
    results = [jax.jit(lambda point, f=f: jax.jvp(jax.grad(f), (point,), (direction,)))(point) for f in functions]
    for actual, expected in zip(*map(jax.tree.leaves, results), strict=True):
        assert_close(actual, expected, 1e-8)


@pytest.mark.thorough
def test_float32_gradients_on_wide_data(rng):
    X, y = np.float32(10 * rng.normal(size=(6, 40))), np.float32(rng.normal(size=6))
    ours = jax.jit(jax.grad(lambda X, lam: jr.cv_error(jr.Ridge(lam), X, y), (0, 1)))(X, np.float32(1e-3))
    exact = jax.jit(jax.grad(lambda X, lam: textbook_error(jr.LOO(), X, jnp.float64(y), lam), (0, 1)))(
        np.float64(X), 1e-3
    )
    for actual, expected in zip(ours, exact, strict=True):
        assert actual.dtype == np.float32
        assert_close(actual, expected, 1e-3)


def test_long_runs_show_progress(monkeypatch, capsys):
    jr.cv_error(jr.Ridge(), *B, cv=jr.KFold(2))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    jr.cv_error(jr.Ridge(), *B, cv=jr.KFold(2))
    assert "folds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jr.cv_error(jr.Ridge(), *B, cv=jr.KFold(5)), "5 folds needs at least 5 rows"),
        (lambda: jr.cv_error(jr.Ridge(), *B, cv=jr.KFold(1)), "at least 2"),
        (lambda: jr.cv_error(jr.Ridge(), *B, cv=5), "must be a scheme"),
        (lambda: jr.cv_error(jr.Ridge(), *B, cv=jr.ByGroup(["a"] * 4)), "at least two groups"),
        (lambda: jr.cv_error(jr.Ridge(), *B, cv=jr.ByGroup([1, 2, 3])), "one label per row"),
        (lambda: jr.ByGroup([1, np.nan]), "missing at row 1"),
        (lambda: jr.cv_error(jr.Ridge(), *B, cv=jr.ByGroup([1, 1, 2, 2]), weights=[1, 1, 0, 0]), "no training weight"),
        (lambda: jr.cv_error(jr.Ridge(), *B, cv=jr.Holdout([True] * 4)), "no training weight"),
        (lambda: jr.cv_error(jr.Ridge(), *B, cv=jr.Holdout([0, 1, 2, 3])), "booleans"),
        (lambda: jr.cv_error(jr.Ridge(), B[0], [1, 2, np.nan, 3]), "NaN at row 2"),
        (lambda: jr.cv_error(jr.Ridge(), [1, 2, np.inf, 3], B[1], cv=jr.KFold(2)), "infinity at row 2"),
        (lambda: jr.cv_error(jr.WeightDecay(), *B, cv=jr.GCV()), "only for OLS and Ridge"),
        (lambda: jr.cv_error(jr.Ridge(), jr.compress(*B)), "needs the rows"),
        (lambda: jr.cv_error(lambda X, y: y, *B), "slopes of shape"),
        (lambda: jr.cv_error(lambda X, y: y[:1], *B, weights=[1, 2, 3, 4]), "named weights"),
        (lambda: jr.fit(jr.Tuned(jr.Ridge(), grid=[]), *B), "not empty"),
        (lambda: jr.fit(jr.Tuned(jr.Ridge(), grid=[-1, 1]), *B), "grid must not be negative"),
        (lambda: jr.fit(jr.Tuned(jr.Ridge(), jr.GCV(), rule="1se"), *B), "GCV has none"),
        (lambda: jr.fit(jr.Tuned(jr.Ridge()), [1, 2, np.nan, 3], B[1]), "NaN at row 2"),
        (lambda: jr.fit(jr.Tuned(jr.OLS()), *B), "no setting"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
