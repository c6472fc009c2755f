import csv
import io

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats
from oracles import B, assert_close

import jaxreg as jr
from jaxreg import measures, normal
from jaxreg.base.tables import Table


def test_a_failed_replicate_is_shown():
    estimates = [1, 2, 3, 6, np.nan]
    bias, mse = measures.bias(estimates, 2), measures.mse(estimates, 2)
    assert (bias.used, bias.failed) == (4, 1)
    assert_close([bias.estimate, bias.mcse, mse.estimate, mse.mcse], [1, 1.080123, 4.5, 3.840573], 1e-6)
    assert np.isnan(measures.coverage(estimates, None, 2).estimate)
    gap = measures.compare(estimates, [1, 1, np.inf, 2, 5], 2)["mse"]
    assert_close([gap.estimate, gap.mcse, gap.used], [5, scipy.stats.sem([0, -1, 16]), 3])


def test_published_values_of_rsimsum(reference):
    rows = list(csv.DictReader(reference("misim/misim.csv").read_text().splitlines()))
    published = reference("misim/measures.json")["published_rsimsum"]
    results = {
        name: np.array([[row["b"], row["se"]] for row in rows if row["method"] == name], float).T for name in published
    }
    for name, (b, se) in results.items():
        ours = {
            "bias": measures.bias(b, 0.5),
            "rbias": measures.relative_bias(b, 0.5),
            "empse": measures.empirical_se(b),
            "relprec": measures.relative_precision(b, results["CC"][0]),
            "mse": measures.mse(b, 0.5),
            "modelse": measures.model_se(se),
            "relerror": measures.model_se_error(b, se),
            "cover": measures.coverage(b, se, 0.5),
            "becover": measures.bias_eliminated_coverage(b, se),
            "power": measures.power(b, se),
        }
        for key, expected in published[name].items():
            np.testing.assert_allclose([ours[key].estimate, ours[key].mcse], expected, atol=5.001e-5, err_msg=key)


def test_names_stay_text_in_every_format(tmp_path):
    names = ["=1+1", "a_b & $c$", "<b>|"]
    table = Table([{"term": name, "method": name, "estimate": -0.12345, "mcse": 0.0123} for name in names], "method")
    assert "-0.123 (0.012)" in repr(table)
    table.to_csv(tmp_path / "table.csv")
    rows = list(csv.reader(io.StringIO((tmp_path / "table.csv").read_text())))
    assert rows[0] == ["term", "'=1+1", *names[1:]] and rows[1] == ["'=1+1", "-0.123 (0.012)", "n/a", "n/a"]
    assert r"a\_b \& \$c\$" in table.to_latex() and "<" not in table.to_latex()
    assert r"&lt;b&gt;\|" in table.to_markdown() and "<b>" not in table._repr_html_()
    assert table.to_frame().to_dict("records") == table.records


def test_normal_sample():
    n, truth = 10, 4.0
    unbiased, likelihood = normal.variance_risk(n, 2.0), normal.variance_risk(n, 2.0, divisor=n)
    assert_close([normal.mean_risk(n, 2.0).mse, unbiased.bias, unbiased.mse], [truth / n, 0, 2 * truth**2 / (n - 1)])
    expected = [-truth / n, 2 * (n - 1) * truth**2 / n**2, (2 * n - 1) * truth**2 / n**2]
    assert_close([likelihood.bias, likelihood.variance, likelihood.mse], expected)
    assert normal.best_divisor(n) == n + 1
    best = normal.best_divisor(n, kurtosis=9)
    assert abs(jax.grad(lambda divisor: normal.variance_risk(n, divisor=divisor, kurtosis=9).mse)(best)) < 1e-15


def test_kurtosis_by_enumeration():
    """Every sample of four from the three points -1, 0 and 1, whose variance is 2/3 and kurtosis 3/2."""
    samples = np.stack(np.meshgrid(*[[-1.0, 0, 1]] * 4), -1).reshape(-1, 4)
    estimates = jax.vmap(lambda x: normal.sample_variance(x, 5))(samples)
    risk = normal.variance_risk(4, (2 / 3) ** 0.5, divisor=5, kurtosis=1.5)
    assert_close([risk.bias, risk.variance], [estimates.mean() - 2 / 3, estimates.var()])
    assert_close(measures.expected_loss(estimates, 2 / 3, normal.squared_loss).estimate, risk.mse)


@pytest.mark.parametrize("n", [2, 10, 1000])
def test_losses(n):
    divisors, k = np.array([n - 1, n, n + 1.0]), n - 1
    stein = k / divisors - 1 - scipy.special.digamma(k / 2) - np.log(2 / divisors)
    absolute = (
        k / divisors * (1 - 2 * scipy.stats.chi2.cdf(divisors, k + 2)) + 2 * scipy.stats.chi2.cdf(divisors, k) - 1
    )
    squared = normal.variance_risk(n, divisor=divisors).mse
    for loss, expected in [
        (normal.stein_loss, stein),
        (normal.absolute_loss, absolute),
        (normal.squared_loss, squared),
    ]:
        assert_close(normal.variance_loss(loss, n, divisor=divisors), expected, 1e-9)
    assert (np.diff(stein) > 0).all() and (np.diff(squared) < 0).all()


def test_sums_of_squares_give_the_line():
    sums = normal.sums_of_squares(B[0] + 1e9, B[1])
    assert_close([*sums, normal.sample_mean(B[1])], [5, 14, 7, 3])
    assert_close(jr.fit(jr.OLS(), *B).rss, sums.Syy - sums.Sxy**2 / sums.Sxx)
