"""Which weights on y estimate the slope of a line best?"""

import numpy as np

import jaxreg as jr
from experiments.findings import COLOURS, Findings, Settings, average, tidy

N, INTERCEPT, SLOPE, SIGMA = 12, 1.0, 0.5, 1.5


def contrast_of_ends(x: np.ndarray, count: int) -> np.ndarray:
    """The weights of the slope between the mean of the first `count` points and that of the last."""
    signs = np.r_[-np.ones(count), np.zeros(len(x) - 2 * count), np.ones(count)]
    return signs / (signs @ x)


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=20_000, full=500_000)
    findings = Findings(f"{replicates:,} data sets of {N} points on a line of slope {SLOPE}, with sigma = {SIGMA}.")
    x = np.arange(1.0, N + 1)
    samples = INTERCEPT + SLOPE * x + SIGMA * settings.rng().normal(size=(replicates, N))

    y = samples[0]
    Sxx, Syy, Sxy = map(float, jr.normal.sums_of_squares(x, y))
    line, reverse = jr.fit(jr.OLS(), x, y), jr.fit(jr.OLS(), y, x)
    findings.equal("The slope is `Sxy / Sxx`", line.coef, Sxy / Sxx)
    findings.equal("The intercept is `ybar - slope * xbar`", line.intercept, y.mean() - Sxy / Sxx * x.mean())
    shrunk = jr.path(jr.Ridge(), x, y)
    d = np.asarray(shrunk.coef)[:, 0]
    findings.equal("The RSS at slope d is `Syy - 2 d Sxy + d^2 Sxx`", shrunk.rss, Syy - 2 * d * Sxy + d**2 * Sxx)
    findings.equal(
        "The slopes of y on x and x on y multiply to `r^2`", line.coef * reverse.coef, np.corrcoef(x, y)[0, 1] ** 2
    )

    best = jr.linear.weights(jr.OLS(), x)
    findings.equal("The least-squares weights are `(x - xbar) / Sxx`", best.slopes[0], (x - x.mean()) / Sxx)
    findings.agrees(
        "The intercept has variance `sigma^2 (1 / n + xbar^2 / Sxx)`",
        average((samples @ np.asarray(best.intercept) - INTERCEPT) ** 2),
        SIGMA**2 * (1 / N + x.mean() ** 2 / Sxx),
    )
    rivals = {
        "least squares": np.asarray(best.slopes[0]),
        "outer thirds": contrast_of_ends(x, N // 3),
        "end points": contrast_of_ends(x, 1),
        "through the origin": x / (x @ x),
    }
    lines, weights = findings.panels(2)
    unbiased_variances = []
    for (name, d), colour, marker in zip(rivals.items(), COLOURS, "os^x", strict=False):
        risk, unbiased = jr.linear.risk(d, x, [SLOPE], SIGMA, intercept=INTERCEPT), jr.linear.is_unbiased(d, x)
        simulated, sums = average((samples @ d - SLOPE) ** 2), tidy([d.sum(), d @ x])
        findings.holds(
            f"{name}: unbiased exactly if `sum(d) = 0` and `sum(d * x) = 1`", unbiased == all(sums == [0, 1])
        )
        findings.agrees(f"{name}: the MSE is the exact one", simulated, risk.mse)
        if unbiased:
            unbiased_variances.append(risk.variance)
        row = {"weights d": name, "sum(d), sum(d x)": sums, "unbiased": "yes" if unbiased else "no"}
        findings.rows.append(row | {"variance": risk.variance, "MSE": risk.mse, "simulated MSE": simulated})
        weights.plot(x, d, marker=marker, markersize=5, linewidth=1, color=colour, label=name)
    findings.equal("The least unbiased variance is `sigma^2 / Sxx`", min(unbiased_variances), SIGMA**2 / Sxx)

    lines.plot(x, y, "o", color="0.3")
    lines.plot(x, jr.predict(line, x), color=COLOURS[0], label="y on x")
    lines.plot(jr.predict(reverse, np.sort(y)), np.sort(y), "--", color=COLOURS[1], label="x on y")
    lines.set(title="One data set, two lines", xlabel="x", ylabel="y")
    weights.set(title="Four estimators of the slope", xlabel="x", ylabel="weight on y")
    lines.legend(frameon=False)
    weights.legend(frameon=False)
    return findings
