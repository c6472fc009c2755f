"""Where should x go, to estimate a line or a parabola best?"""

import numpy as np

import jaxreg as jr
from experiments.findings import Findings, Settings, average
from jaxreg import plot

RUNS = 12
# The degree, the criterion, and the runs that theory puts at -1, 0 and 1.
GOALS = {
    "a line": (1, "D", [6, 0, 6]),
    "a parabola": (2, "D", [4, 4, 4]),
    "its curvature": (2, jr.designs.Contrast(np.array([0.0, 1.0])), [3, 6, 3]),
}


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=20_000, full=200_000)
    findings = Findings(
        f"{RUNS} runs on [-1, 1], with sigma = 1. The variance is that of the highest power's coefficient, exact and "
        f"from {replicates:,} replicates."
    )
    x, noise = np.linspace(-1, 1, 21), settings.rng().normal(size=(RUNS, replicates))
    for ax, (goal, (degree, criterion, counts)) in zip(findings.panels(3), GOALS.items(), strict=True):
        candidates = jr.designs.polynomial(x, degree=degree)
        best = jr.design(settings.key(), candidates, RUNS, criterion=criterion)
        findings.equal(f"For {goal}, the runs at -1, 0 and 1 number {counts}", np.asarray(best.counts)[::10], counts)
        findings.equal(f"For {goal}, no other design is more efficient", best.efficiency, 1, tolerance=1e-3)
        even = jr.designs.polynomial(np.linspace(-1, 1, RUNS), degree=degree)
        row = {"to estimate": goal}
        for name, X in {"optimal": np.asarray(best.points), "evenly spaced": np.asarray(even)}.items():
            exact = jr.risk(jr.OLS(), X, np.zeros(degree), 1.0, each=True).variance[-1]
            simulated = average(np.asarray(jr.fit(jr.OLS(), X, noise).coef)[-1] ** 2)
            findings.agrees(f"For {goal}, the {name} design has its exact variance", simulated, exact)
            row |= {f"variance, {name}": exact, f"simulated, {name}": simulated}
        findings.rows.append(row)
        plot.design(best, candidates, ax=ax).set(title=f"For {goal}", xlabel="x", ylim=(0, RUNS / 2 + 1))
    return findings
