"""How complex should a model be, when the true mean is in none of them?"""

import numpy as np

import jaxreg as jr
from experiments.findings import Findings, Settings, average
from jaxreg import plot

N, SIGMA = 30, 0.5
DEGREES = np.arange(1, 11)
LAMS = np.geomspace(0.01, 100, 40)


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=5000, full=100_000)
    findings = Findings(
        f"Polynomials fitted to sin(4x) at {N} points on [-1, 1], with sigma = {SIGMA}. The simulation predicts new "
        f"responses at the same points, {replicates:,} times."
    )
    x = np.linspace(-1, 1, N)
    mean, basis = np.sin(4 * x), np.polynomial.legendre.legvander(x, DEGREES[-1])[:, 1:]
    training, new = mean[:, None] + SIGMA * settings.rng().normal(size=(2, N, replicates))

    by_degree, errors = [], []
    for degree in DEGREES:
        X = basis[:, :degree]
        by_degree.append(risk := jr.risk(jr.OLS(), X, None, SIGMA, mean=mean, at=X))
        errors.append(((np.asarray(jr.predict(jr.fit(jr.OLS(), X, training), X)) - new) ** 2).mean(0))
        row = {"degree": degree, "noise": risk.noise, "squared bias": risk.bias2, "variance": risk.variance}
        findings.rows.append(row | {"prediction error": risk.prediction_error, "simulated": average(errors[-1])})
    by_lam = [jr.risk(jr.Ridge(lam), basis, None, SIGMA, mean=mean, at=basis) for lam in LAMS]

    bias2, variance, total = np.array([(each.bias2, each.variance, each.prediction_error) for each in by_degree]).T
    findings.equal("The variance is `sigma^2 (degree + 1) / n`", variance, SIGMA**2 * (DEGREES + 1) / N)
    findings.holds("Bias never rises with the degree", np.diff(bias2) < 1e-12)
    findings.equal("Prediction error is `sigma^2` + squared bias + variance", total, SIGMA**2 + bias2 + variance)
    findings.agrees("New responses are missed by the prediction error", average(np.transpose(errors)), total)
    findings.holds("The best degree is neither the lowest nor the highest", 0 < total.argmin() < len(DEGREES) - 1)
    steps = np.diff([(each.bias2, each.variance) for each in by_lam], axis=0)
    findings.holds("A larger `lam` has more bias and less variance", np.sign(steps) == [1, -1])

    left, right = findings.panels(2)
    plot.bias_variance(DEGREES, by_degree, setting="degree", ax=left).set(title="Least squares")
    plot.bias_variance(LAMS, by_lam, ax=right).set(title=f"Ridge, degree {DEGREES[-1]}")
    return findings
