"""Does a lam for each feature predict better than one? `python -m experiments.many_lambdas`."""

import jax
import numpy as np

import jaxreg as jr

COLUMNS = 30
TRUTHS = {
    "all slopes 0.25": np.full(COLUMNS, 0.25),
    "normal slopes, sd 0.3": 0.3 * np.random.default_rng(0).normal(size=COLUMNS),
    "three slopes of 2, the rest 0": 2.0 * (np.arange(COLUMNS) < 3),
}


def main() -> None:
    per_feature = jr.Ridge(jr.PerFeature(np.ones(COLUMNS)))
    methods = {"one": jr.Tuned(jr.Ridge()), "default": jr.Tuned(per_feature), "free": jr.Tuned(per_feature, pull=0.0)}
    print("| truth | one lam | per feature, default | per feature, `pull=0` |\n|---|--:|--:|--:|")
    for name, beta in TRUTHS.items():
        study = jr.simulate(jax.random.key(0), jr.LinearModel(beta, n=50), methods, replicates=500)
        errors = [((study.estimates[method] - beta) ** 2).sum(1) for method in methods]
        print(f"| {name} | " + " | ".join(f"{each.mean():.3f} ({each.std() / 500**0.5:.3f})" for each in errors) + " |")


if __name__ == "__main__":
    main()
