"""Does a lam for each feature predict better than one?"""

import numpy as np

import jaxreg as jr
from experiments.findings import COLOURS, Findings, Settings, draw_simulated, part

N, COLUMNS = 50, 30
FLAT, SPARSE = "all slopes 0.25", "three slopes of 2, the rest 0"


def run(settings: Settings) -> Findings:
    replicates = settings.replicates(quick=40, full=500)
    findings = Findings(
        f"{replicates:,} replicates of {N} Gaussian rows and {COLUMNS} columns, with sigma = 1, tuned by "
        "leave-one-out. The table has the MSE summed over the slopes, which is what they add to the prediction error."
    )
    truths = {
        FLAT: np.full(COLUMNS, 0.25),
        "normal slopes, sd 0.3": 0.3 * settings.rng().normal(size=COLUMNS),
        SPARSE: 2.0 * (np.arange(COLUMNS) < 3),
    }
    per_feature = jr.Ridge(jr.PerFeature(np.ones(COLUMNS)))
    methods = {
        "one lam": jr.Tuned(jr.Ridge()),
        "per feature, default": jr.Tuned(per_feature),
        "per feature, pull=0": jr.Tuned(per_feature, pull=0.0),
    }
    for ax, (truth, beta) in zip(findings.panels(3), truths.items(), strict=True):
        study = jr.simulate(settings.key(), jr.LinearModel(beta, n=N), methods, replicates=replicates)
        errors = {name: part(study.risk(name), "mse") for name in methods}
        findings.rows.append({"truth": truth} | errors)
        one, default, free = (error.estimate for error in errors.values())
        # The normal slopes change with the seed, and so could their ranking.
        if truth == SPARSE:
            findings.holds(f"With {truth}, a `lam` per feature beats one", default < one)
        elif truth == FLAT:
            findings.holds(f"With {truth}, free values overfit, and the pull helps", max(one, default) < free)
        for (name, error), colour in zip(errors.items(), COLOURS, strict=False):
            label = name.replace(", ", ",\n")
            ax.bar(label, error.estimate, width=0.6, color=colour)
            draw_simulated(ax, label, error, "black")
        ax.set(title=truth.capitalize(), ylabel="MSE of the slopes")
    return findings
