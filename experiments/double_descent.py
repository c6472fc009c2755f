"""What happens to prediction error as the columns come to outnumber the rows?"""

import jax
import numpy as np

import jaxreg as jr
from experiments.findings import COLOURS, Findings, Settings, Simulated, average, draw_simulated

N, COLUMNS, SIGMA, LAM = 24, 60, 0.2, 5.0
# The first columns matter most, which gives the first descent.
BETA = 0.5 / np.sqrt(np.arange(1, COLUMNS + 1))
USED = np.array([2.0, 6, 10, 16, 20, 28, 32, 38, 44, 52, 60])
# Nearer to p = n the error has so few finite moments that its standard error cannot be trusted.
CHECKED = abs(USED - N) >= 14


def draw(key: jax.Array, used: float) -> tuple[jax.Array, jax.Array]:
    """Unused columns are zeroed, not cut, so that one compiled program serves every p."""
    draws = jax.random.normal(key, (N, COLUMNS + 1))
    X, noise = draws[:, 1:], draws[:, 0]
    return X * (np.arange(COLUMNS) < used), X @ BETA + SIGMA * noise


def exact_error(p: float) -> float:
    """Of minimum-norm least squares on Gaussian rows, from the mean of an inverse Wishart matrix."""
    if abs(p - N) <= 1:
        return np.inf
    seen = (BETA[: int(p)] ** 2).sum()
    unexplained = SIGMA**2 + (BETA**2).sum() - seen
    return seen * max(0, 1 - N / p) + unexplained * (1 + min(p, N) / (abs(p - N) - 1))


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=600, full=5000)
    findings = Findings(
        f"{replicates:,} replicates of {N} Gaussian rows. y depends on {COLUMNS} columns of falling importance, with "
        f"sigma = {SIGMA}, and the fit sees the first p. Ridge has `lam` = {LAM:g}. Near p = n, least squares has "
        "tails too heavy for a standard error to be trusted, so those rows are not checked."
    )
    methods = {"least squares": jr.Ridge(0.0, intercept=False), "ridge": jr.Ridge(LAM, intercept=False)}
    study = jr.simulate(settings.key(), jr.Scenario(draw, BETA), methods, replicates=replicates, grid={"used": USED})
    errors = {name: SIGMA**2 + ((np.asarray(study.estimates[name]) - BETA) ** 2).sum(-1).T for name in methods}
    exact = np.array([exact_error(p) for p in USED])
    simulated: dict[str, Simulated] = {name: average(each) for name, each in errors.items()}

    findings.agrees("Least squares has its exact error", average(errors["least squares"][:, CHECKED]), exact[CHECKED])
    below, above = exact[USED < N], exact[USED > N]
    findings.holds("It falls, rises, and falls lower still", above.min() < below.min() < min(below[0], below[-1]))
    findings.holds("Ridge is below the peak", (simulated["ridge"].estimate < exact)[~CHECKED])
    for index, p in enumerate(USED):
        row = {"p": p, "least squares, exact": exact[index]} | {
            name: average(errors[name][:, index]) for name in methods
        }
        findings.rows.append(row | {"checked": "yes" if CHECKED[index] else "no"})

    (ax,) = findings.panels(1)
    every_p = np.arange(1, COLUMNS + 1)
    ax.plot(every_p, [exact_error(p) for p in every_p], color=COLOURS[0], label="least squares, exact")
    for (name, values), colour in zip(simulated.items(), COLOURS, strict=False):
        draw_simulated(ax, USED, values, colour, f"{name}, simulated")
    ax.axvline(N, color="0.6", linewidth=0.8)
    ax.set(title=f"The grey line is p = n = {N}", xlabel="columns used, p", ylabel="prediction error", ylim=(0, 3))
    ax.legend(frameon=False)
    return findings
