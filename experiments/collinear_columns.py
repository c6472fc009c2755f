"""What do nearly collinear columns do to OLS, and what does ridge do about it?"""

import numpy as np

import jaxreg as jr
from experiments.findings import COLOURS, Findings, Settings, average, slope_error, tidy
from jaxreg import plot

N, LAM, CORRELATION = 40, 2.0, 0.999
BETA = np.array([1.0, 1.0])


def collinear(rng: np.random.Generator) -> np.ndarray:
    """Two columns of mean 3 and variance 1, whose sample correlation is exactly `CORRELATION`."""
    draws = rng.normal(size=(N, 2))
    orthogonal = np.linalg.qr(draws - draws.mean(0)).Q * N**0.5
    return 3 + orthogonal @ np.linalg.cholesky([[1, CORRELATION], [CORRELATION, 1]]).T


def check_ridge(findings: Findings, X: np.ndarray, y: np.ndarray) -> None:
    centred, fit = X - X.mean(0), jr.fit(jr.Ridge(LAM), X, y)
    closed_form = np.linalg.solve(centred.T @ centred + LAM * np.eye(2), centred.T @ y)
    findings.equal("Ridge is `(X'X + lam I)^-1 X'y` on centred data", fit.coef, closed_form)
    findings.equal("It is linear in y", jr.linear.weights(jr.Ridge(LAM), X).slopes @ y, fit.coef)
    huge = 1e12
    limit = jr.fit(jr.Ridge(huge), X, y)
    findings.equal("It goes to 0 as `X'y / lam`, so with the signs of `X'y`", huge * limit.coef, centred.T @ y, 1e-6)
    findings.equal("The intercept is not shrunk: it goes to the mean of y", limit.intercept, y.mean(), 1e-6)

    units = np.array([1.0, 100.0])
    findings.holds("It depends on units", not np.allclose(jr.fit(jr.Ridge(LAM), X * units, y).coef * units, fit.coef))
    before, after = (jr.fit(jr.Ridge(LAM, standardize=True), each, y).coef for each in (X, X * units))
    findings.equal("Standardised, it does not", after * units, before)


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=10_000, full=200_000)
    findings = Findings(
        f"{replicates:,} replicates on {N} rows of two columns with correlation {CORRELATION}. Both true slopes and "
        f"sigma are 1, and ridge has `lam` = {LAM:g}."
    )
    X = collinear(rng := settings.rng())
    samples = (5 + X @ BETA)[:, None] + rng.normal(size=(N, replicates))
    cloud, trace = findings.panels(2)
    slopes = {}
    for (name, estimator), colour in zip({"OLS": jr.OLS(), "ridge": jr.Ridge(LAM)}.items(), COLOURS, strict=False):
        fit = jr.fit(estimator, X, samples)
        slopes[name] = estimates = np.asarray(fit.coef).T
        exact, mse = jr.risk(estimator, X, BETA, 1.0), slope_error(fit, BETA)
        findings.agrees(f"{name} has its exact bias", average(estimates - BETA), exact.bias)
        row = {"estimator": name, "share with opposite signs": (estimates.prod(1) < 0).mean()}
        findings.rows.append(row | {"squared bias": tidy(exact.bias2), "MSE": exact.mse, "simulated": mse})
        cloud.plot(*estimates[:300].T, ".", color=colour, alpha=0.6, label=name)
    errors, variance = slopes["OLS"] - BETA, 1 / (N * (1 - CORRELATION**2))
    findings.agrees("Each OLS slope has variance `sigma^2 / (n (1 - r^2))`", average(errors**2), variance)
    findings.agrees("Their errors oppose, with correlation `-r`", average(errors.prod(1)), -CORRELATION * variance)

    y = samples[:, np.argmax(slopes["OLS"].prod(1) < -1)]
    check_ridge(findings, X, y)
    cloud.axhline(0, color="0.7", linewidth=0.8)
    cloud.axvline(0, color="0.7", linewidth=0.8)
    cloud.set(title="300 replicates", xlabel="first slope", ylabel="second slope")
    cloud.legend(frameon=False)
    plot.trace(jr.path(jr.Ridge(), X, y), ax=trace).set(title="A replicate whose OLS slopes oppose")
    return findings
