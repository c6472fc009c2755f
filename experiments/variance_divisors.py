"""Should a sample variance divide by n - 1, n or n + 1?"""

import jax
import numpy as np
from jax.typing import ArrayLike
from scipy import special

import jaxreg as jr
from experiments.findings import COLOURS, Findings, Settings, average, draw_simulated
from jaxreg import normal

N, SIGMA = 10, 2.0
DIVISORS = np.array([N - 1.0, N, N + 1])
LOSSES = {"squared": normal.squared_loss, "absolute": normal.absolute_loss, "Stein's": normal.stein_loss}
# Each has variance 1, and comes with its kurtosis.
DISTRIBUTIONS = {
    "normal": (lambda key: jax.random.normal(key, (N,)), 3.0),
    "uniform": (lambda key: jax.random.uniform(key, (N,), minval=-(3**0.5), maxval=3**0.5), 1.8),
    "Laplace": (lambda key: jax.random.laplace(key, (N,)) / 2**0.5, 6.0),
}


def mean_and_variances(sample: jax.Array) -> jax.Array:
    return jax.numpy.append(normal.sample_mean(sample), normal.sample_variance(sample, DIVISORS))


def log_ratio_loss(estimate: ArrayLike, truth: ArrayLike) -> jax.Array:
    return jax.numpy.log(estimate / truth) ** 2


def check_normal_theory(findings: Findings) -> None:
    risk, truth = normal.variance_risk(N, SIGMA, divisor=DIVISORS), SIGMA**2
    findings.equal("Divisor n - 1 has MSE `2 sigma^4 / (n - 1)`", risk.mse[0], 2 * truth**2 / (N - 1))
    findings.equal(
        "Divisor n has bias `-sigma^2 / n`, variance `2 (n - 1) sigma^4 / n^2` and MSE `(2n - 1) sigma^4 / n^2`",
        [risk.bias[1], risk.variance[1], risk.mse[1]],
        [-truth / N, 2 * (N - 1) * truth**2 / N**2, (2 * N - 1) * truth**2 / N**2],
    )
    findings.equal("Divisor n + 1 has the least MSE", normal.best_divisor(N), N + 1)
    stein = normal.variance_loss(normal.stein_loss, N, SIGMA, divisor=DIVISORS)
    closed_form = (N - 1) / DIVISORS - 1 - special.digamma((N - 1) / 2) + np.log(DIVISORS / 2)
    findings.equal("Stein's loss has its closed form", stein, closed_form)
    findings.holds("Stein's loss ranks the divisors the other way", (np.diff(stein) > 0) & (np.diff(risk.mse) < 0))


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=50_000, full=1_000_000)
    findings = Findings(f"{replicates:,} samples of n = {N} with variance {SIGMA**2:g}, from each distribution.")
    check_normal_theory(findings)
    variances = {}
    for name, (draw, kurtosis) in DISTRIBUTIONS.items():
        scenario = jr.Scenario(lambda key, draw=draw: SIGMA * draw(key), truth=np.array([0.0, *[SIGMA**2] * 3]))
        estimates = jr.simulate(settings.key(), scenario, {name: mean_and_variances}, replicates=replicates).estimates
        means, variances[name] = estimates[name][:, 0], estimates[name][:, 1:]
        errors, exact = variances[name] - SIGMA**2, normal.variance_risk(N, SIGMA, divisor=DIVISORS, kurtosis=kurtosis)
        findings.agrees(
            f"{name}: the mean is unbiased, with MSE `sigma^2 / n`",
            average(np.c_[means, means**2]),
            [0, normal.mean_risk(N, SIGMA).mse],
        )
        findings.agrees(f"{name}: the biases are those of a normal sample", average(errors), exact.bias)
        findings.agrees(f"{name}: the MSEs are those for kurtosis {kurtosis:g}", average(errors**2), exact.mse)
        for divisor, error, bias, mse in zip(DIVISORS, errors.T, exact.bias, exact.mse, strict=True):
            row = {"distribution": name, "divisor": divisor, "bias": bias, "simulated bias": average(error)}
            findings.rows.append(row | {"MSE": mse, "simulated MSE": average(error**2)})

    findings.agrees(
        "normal: a loss of one's own, the squared log ratio, has its exact mean",
        average(log_ratio_loss(variances["normal"], SIGMA**2)),
        normal.variance_loss(log_ratio_loss, N, SIGMA, divisor=DIVISORS),
    )
    grid = np.linspace(N - 3, N + 4, 71)
    for ax, (name, loss) in zip(findings.panels(3), LOSSES.items(), strict=True):
        curve = np.asarray(normal.variance_loss(loss, N, SIGMA, divisor=grid))
        simulated = average(loss(variances["normal"], SIGMA**2))
        exact = normal.variance_loss(loss, N, SIGMA, divisor=DIVISORS)
        findings.agrees(f"normal: {name} loss has its exact mean", simulated, exact)
        ax.plot(grid, curve, color=COLOURS[0], label="exact")
        draw_simulated(ax, DIVISORS, simulated, COLOURS[1], "simulated")
        ax.set(title=f"Normal samples: least at {grid[curve.argmin()]:.1f}", xlabel="divisor", ylabel=f"{name} loss")
        ax.legend(frameon=False)
    return findings
