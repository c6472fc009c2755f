import datetime
import decimal

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracles import assert_close, exact_ridge, table

import jaxreg as jr

LIBRARIES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.table(frame.to_dict("series")),
}
every_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
NAMES = ("dose", "visits", "smoker", "site=b", "site=c")


def mixed(rng, n=30):
    """A frame, its indicator matrix and a target."""
    site = np.resize(["a", "b", "c"], n)
    frame = pd.DataFrame(
        {
            "dose": rng.normal(size=n),
            "visits": pd.array(rng.integers(0, 9, n), "Int64"),
            "smoker": pd.array(rng.random(n) < 0.5, "boolean"),
            "site": pd.Categorical(site, ["a", "unused", "b", "c"]),
        }
    )
    X = np.column_stack([frame.iloc[:, :3].to_numpy(float), site == "b", site == "c"])
    return frame, X, X @ rng.normal(size=5) + rng.normal(size=n)


@every_library
@pytest.mark.parametrize("n", [30, 20_000])
def test_a_frame_fits_as_its_indicator_matrix_and_predicts_by_name(rng, convert, n):
    frame, X, y = mixed(rng, n)
    shuffled = frame[["site", "smoker", "dose", "visits"]].assign(note="x", site=frame.site.astype(str))[1::3]
    for estimator in (jr.OLS(), jr.Lasso(2.0), jr.Tuned(jr.Ridge()), jr.Tuned(jr.Ridge(), jr.KFold(3))):
        fit, plain = jr.fit(estimator, convert(frame), convert(pd.DataFrame({"y": y}))["y"]), jr.fit(estimator, X, y)
        assert fit.names == NAMES
        assert_close(fit.coef, plain.coef, 1e-9)
        assert_close(jr.predict(fit, convert(shuffled)), jr.predict(plain, X[1::3]), 1e-9)


def test_without_an_intercept_the_first_category_keeps_every_level(rng):
    frame, X, y = mixed(rng)
    fit = jr.fit(jr.OLS(intercept=False), frame, y)
    assert fit.names[3:] == ("site=a", "site=b", "site=c")
    assert_close(fit.rss, exact_ridge(X, y).rss)


@every_library
@pytest.mark.parametrize("n", [30, 20_000])
@pytest.mark.parametrize("column", ["dose", "visits", "smoker", "site"])
def test_missing_values_are_named_or_dropped_and_counted(rng, convert, column, n):
    frame, X, y = mixed(rng, n)
    frame.loc[4, column], kept = None, np.arange(n) != 4
    with pytest.raises(ValueError, match=f"row 4, column '{column}.*missing='drop'"):
        jr.fit(jr.Ridge(), convert(frame), y)
    fit = jr.fit(jr.Ridge(), convert(frame), y, missing="drop")
    assert_close(fit.coef, jr.fit(jr.Ridge(), X[kept], y[kept]).coef)
    assert fit.dropped == 1 and "1 row with missing values" in str(fit)
    assert np.isnan(jr.predict(fit, convert(frame), missing="drop")).tolist() == (~kept).tolist()


def test_dropped_rows_keep_labels_and_diagnostics_aligned(rng):
    frame, X, y = mixed(rng)
    y[2], kept, groups = np.nan, np.arange(30) != 2, np.arange(30) % 4
    error = jr.cv_error(jr.Ridge(), frame, y, cv=jr.ByGroup(groups), missing="drop")
    assert_close(error, jr.cv_error(jr.Ridge(), X[kept], y[kept], cv=jr.ByGroup(groups[kept])))
    result, expected = jr.infer(jr.Ridge(), frame, y, missing="drop"), jr.infer(jr.Ridge(), X[kept], y[kept])
    assert np.isnan(result.residuals[2]) and "site=c" in str(result) and "1 row with missing" in str(result)
    assert_close(result.confidence_interval(frame.iloc[:2, ::-1]), expected.confidence_interval(X[:2]), 1e-9)


@every_library
def test_what_is_not_a_number_is_refused_by_name(rng, convert):
    frame, _, y = mixed(rng)
    fit = jr.fit(jr.Ridge(), convert(frame), y)
    for changed, message in [
        (frame.assign(site="d"), "'site' of X has a level that the fit has not seen: 'd'"),
        (frame.drop(columns=["dose", "site"]), "lacks columns that the fit needs: 'dose', 'site'"),
        (frame.assign(dose="high"), "'dose' of X holds text"),
        (frame.assign(dose=datetime.datetime(2020, 1, 1)), "'dose' of X holds dates"),
    ]:
        with pytest.raises(ValueError, match=message):
            jr.predict(fit, convert(changed))
    with pytest.raises(ValueError, match="holds categories"):
        jr.fit(jr.Ridge(), y, convert(frame)["site"])


def test_unusual_columns(rng):
    X, y = table(rng, 12, 2)
    codes = pd.DataFrame({0: X[:, 0], "code": pd.Categorical([10, 30, 20] * 4)})
    fit = jr.fit(jr.Ridge(), codes, y)
    assert fit.names == ("0", "code=20", "code=30")
    assert_close(jr.predict(fit, codes.assign(code=[10.0, 30.0, 20.0] * 4)), jr.predict(fit, codes))
    money = pl.DataFrame({"a": [decimal.Decimal(index) / 4 for index in range(12)]})
    assert_close(jr.fit(jr.Ridge(), money, y).coef, exact_ridge(np.arange(12) / 4, y, 1.0).coef)
    ranked = pl.Series("rank", ["low", "high"] * 6, pl.Enum(["low", "high"]))
    assert jr.fit(jr.Ridge(), ranked, y).names == ("rank=high",)
    assert jr.fit(jr.Ridge(), pl.DataFrame(np.float32(X)), pl.Series(np.float32(y))).coef.dtype == np.float32
    with pytest.raises(ValueError, match="same index in different orders"):
        jr.fit(jr.Ridge(), pd.DataFrame(X), pd.Series(y)[::-1])
    with pytest.raises(ValueError, match="different names"):
        jr.fit(jr.Ridge(), pd.DataFrame(X, columns=["a", "a"]), y)


def test_a_large_frame_under_a_traced_setting_and_in_risk(rng):
    X, y = table(rng, 20_000, 2)
    frame = pl.DataFrame(X, ["a", "b"])
    traced = jax.jit(lambda lam: jr.fit(jr.Ridge(lam), frame, y))(2.0)
    assert traced.names == ("a", "b")
    assert_close(traced.coef, jr.fit(jr.Ridge(2.0), X, y).coef)
    named = jr.risk(jr.Ridge(9.0), frame, [1.0, 2.0], 1.0, at=frame["b", "a"][:3])
    assert_close(named.mse, jr.risk(jr.Ridge(9.0), X, [1.0, 2.0], 1.0, at=X[:3]).mse)


def test_names_stay_text_in_every_format(rng):
    X, Y = table(rng, 12, 3, 1)
    fit = jr.fit(jr.Ridge(), pd.DataFrame(X, columns=["=1+1", "a_b & $c$", "<b>"]), pd.DataFrame(Y, columns=["@y"]))
    assert "\n'=1+1," in fit.table().to_csv() and "'@y" in fit.table().to_csv()
    assert r"a\_b \& \$c\$" in fit.table().to_latex()
    assert "&lt;b&gt;" in fit.table()._repr_html_()
    assert fit.table().to_frame().term.tolist()[1:] == list(fit.names)


@pytest.mark.thorough
def test_names_reach_designs_and_studies(rng):
    frame, X, _ = mixed(rng)
    chosen = jr.design(jax.random.key(0), frame, 6, existing=frame.iloc[:2, ::-1])
    assert chosen.names == NAMES
    assert_close(chosen.points, jr.design(jax.random.key(0), X, 6, existing=X[:2]).points)
    study = jr.simulate(jax.random.key(0), jr.LinearModel(np.ones(5), X=frame), {"ols": jr.OLS()}, replicates=8)
    assert tuple(record["term"] for record in study.performance("bias").records) == NAMES
    assert_close(study.risk("ols", at=frame.iloc[:, ::-1]).mse, study.risk("ols", at=X).mse)


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n", [30, 20_000])
def test_a_level_of_only_dropped_rows_is_no_term(rng, level, intercept, n):
    frame, _, y = mixed(rng, n)
    kept, ridge = np.asarray(frame.site != level), jr.Ridge(3.0, intercept=intercept)
    expected = jr.fit(ridge, frame[kept], y[kept])
    gaps = frame.assign(dose=frame.dose.where(kept))
    fit = jr.fit(ridge, gaps, y, missing="drop")
    assert fit.names == expected.names
    assert_close(fit.coef, expected.coef, 1e-10)
    assert (np.isfinite(jr.predict(fit, gaps, missing="drop")) == kept).all()
    with pytest.raises(ValueError, match="has not seen"):
        jr.predict(fit, frame, missing="drop")


def test_weights_do_not_change_the_terms(rng):
    frame, X, y = mixed(rng)
    weights, expected = 1.0 * (frame.site != "a").to_numpy(), jr.convert.to_bound(2.0, X, y)
    fit = jr.fit(jr.Ridge(), frame, y, weights=weights)
    assert_close(fit.coef, jax.jit(lambda w: jr.fit(jr.Ridge(), frame, y, weights=w).coef)(weights), 1e-10)
    assert_close(jr.convert.to_bound(2.0, frame, y), expected, 1e-10)
    assert_close(jr.convert.to_bound(2.0, jr.compress(frame, y)), expected, 1e-10)


def test_a_column_of_integers_gives_groups():
    assert jr.PerGroup([1, 2], pd.Series([0, 1, 1])).groups == (0, 1, 1)
    assert jr.fit(jr.Ridge(jr.PerGroup([0, 0], pl.Series([0, 1]))), [[0, 0], [1, 0], [0, 1]], [0, 1, 1]).rss < 1e-20


@pytest.mark.parametrize("n", [4, 6, 30])
def test_compressed_parts_with_different_levels_present_fit_as_the_whole(rng, n):
    frame, _, y = mixed(rng, n)
    frame["site"] = frame.site.cat.set_categories(["before", "a", "unused", "b", "c"])
    parts = [(frame[rows], y[rows], None, np.arange(n)[rows] % 2) for rows in (frame.site == "c", frame.site != "c")]
    merged = jr.merge(*(jr.compress(X, y, folds=folds) for X, y, _, folds in parts))
    expected, error = jr.fit(jr.Ridge(), frame, y), jr.cv_error(jr.Ridge(), frame, y, cv=jr.ByGroup(np.arange(n) % 2))
    for data in merged, jr.compress(iter(parts)):
        for fit in jr.fit(jr.Ridge(), data), jax.jit(jr.fit)(jr.Ridge(), data):
            assert fit.names == expected.names
            assert_close(fit.coef, expected.coef, 1e-10)
        assert_close(jr.cv_error(jr.Ridge(), data), error, 1e-10)


@pytest.mark.thorough
def test_labelled_arguments_in_another_order_are_refused(rng):
    X, y = pd.DataFrame(rng.normal(size=(12, 3)), columns=list("abc")), rng.normal(size=12)
    labels, slopes = pd.Series(np.arange(12) // 4), pd.Series([1.0, 2.0, 3.0], list("abc"))
    calls = [
        (labels, lambda given: jr.cv_error(jr.Ridge(), X, y, cv=jr.ByGroup(given))),
        (labels, lambda given: jr.fit(jr.Tuned(jr.Ridge(), jr.Holdout(given > 1)), X, y).coef),
        (labels, lambda given: jr.infer(jr.OLS(), X, y, clusters=given).sigma),
        (labels, lambda given: jr.compress(X, y, folds=given).pieces[0].residual),
        (labels, lambda given: jr.cv_error(jr.Ridge(), X.a.rename(None), y, cv=jr.ByGroup(given))),
        (labels, lambda given: jr.linear.weights(jr.Ridge(), X, weights=given).slopes),
        (labels, lambda given: jr.infer(jr.OLS(), X, y).prediction_interval(X, weights=given + 1)),
        (labels, lambda given: jr.risk(jr.Ridge(), X, None, 1.0, mean=y, at=X, mean_at=given).mse),
        (slopes, lambda given: jr.risk(jr.Ridge(), X, given, 1.0).mse),
        (slopes, lambda given: jr.risk(jr.Ridge(jr.PerFeature(given)), X, [1, 1, 1], 1.0).mse),
        (slopes, lambda given: jr.linear.risk(np.ones((3, 12)), X, given, 1.0).mse),
        (slopes, lambda given: jr.LinearModel(given, X=X).under({}).beta),
        (slopes, lambda given: jr.fit(jr.Ridge(jr.PerTarget(given)), y, X).coef),
        (slopes, lambda given: jr.risk(jr.Ridge(), X, [1, 1, 1], 1.0, contrast=given).mse),
        (slopes, lambda given: jr.fit(jr.Ridge(jr.PerFeature(given)), X, y).coef),
    ]
    for series, call in calls:
        assert_close(call(series), call(series.to_numpy()), 1e-12)
        with pytest.raises(ValueError, match="different order"):
            call(series[::-1])


def test_predict_refuses_a_column_of_another_name(rng):
    frame, _, y = mixed(rng)
    fit = jr.fit(jr.OLS(), frame.dose, y)
    assert_close(jr.predict(fit, frame.dose.rename(None)), jr.predict(fit, frame), 1e-12)
    with pytest.raises(ValueError, match="lacks columns that the fit needs: 'dose'"):
        jr.predict(fit, frame.visits)


def test_an_arrow_dictionary_inside_pandas_is_a_category(rng):
    frame, X, y = mixed(rng)
    backed = pa.table(frame.to_dict("series")).to_pandas(types_mapper=pd.ArrowDtype)
    fit = jr.fit(jr.Ridge(), backed, y)
    assert fit.names == NAMES
    assert_close(jr.predict(fit, backed), jr.predict(jr.fit(jr.Ridge(), X, y), X), 1e-10)
