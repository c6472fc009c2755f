"""Run the experiments and write one report. The exit status is 1 if any of them disagrees with theory."""

import argparse
import importlib
import os
import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax

import jaxreg as jr
from experiments import report
from experiments.findings import Findings, Settings

# Each is a module whose docstring is its question, with a function `run(Settings) -> Findings`.
NAMES = (
    "variance_divisors",
    "straight_line",
    "gauss_markov",
    "where_to_measure",
    "polynomial_degree",
    "ridge_risk",
    "four_points",
    "collinear_columns",
    "weight_decay",
    "cross_validation",
    "dropping_predictors",
    "many_lambdas",
    "double_descent",
    "diabetes",
)


def run_one(name: str, settings: Settings) -> report.Outcome:
    start, question = time.perf_counter(), name
    try:
        module = importlib.import_module(f"experiments.{name}")
        question = module.__doc__
        # The report must say, for one, when failed replicates were left out of a table.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", jr.FitWarning)
            findings = module.run(settings)
        findings.notes += [str(warning.message) for warning in caught]
    except Exception:
        # One broken experiment must not cost the others their report.
        traceback.print_exc()
        findings = Findings(f"```\n{traceback.format_exc()}```")
        findings.holds("The experiment runs to its end", False)
    return report.Outcome(name, question, findings, time.perf_counter() - start)


def compile_quickly() -> None:
    """With few replicates, optimising a program takes longer than running it. Call this before JAX computes."""
    flags = ["--xla_backend_optimization_level=0"]
    if jax.__version__.startswith("0.9."):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"by default all: {', '.join(NAMES)}")
    parser.add_argument("--device", choices=("cpu", "gpu"), help="by default, the one that JAX finds")
    parser.add_argument("--quick", action="store_true", help="the same checks with fewer replicates")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default=Path("experiments-output"), help="default: %(default)s")
    options = parser.parse_args(arguments)

    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"there is no experiment {unknown[0]!r}. Choose from {', '.join(NAMES)}.")
    if not 0 <= options.seed < 2**32:
        parser.error(f"--seed must be from 0 to {2**32 - 1}, but is {options.seed}.")
    if options.quick:
        compile_quickly()
    if options.device == "cpu":
        # A default device would not do, since `simulate` spreads over all that JAX has.
        jax.config.update("jax_platforms", "cpu")
    if options.device not in (None, jax.default_backend()):
        parser.error(
            f"--device {options.device} was asked for, but JAX finds only a {jax.default_backend()}. "
            'For an NVIDIA GPU, run `pip install ".[cuda]"` and leave JAX_PLATFORMS unset.'
        )
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output must be a folder: {error}")

    settings, outcomes = Settings(options.seed, options.quick), []
    for name in dict.fromkeys(options.names or NAMES):
        outcomes.append(outcome := run_one(name, settings))
        print(f"{name:<20} {outcome.seconds:5.1f} s  {outcome.verdict}", flush=True)
        for check in outcome.findings.failures:
            print(f"  Failed: {check.claim}. {check.detail}", file=sys.stderr)
    print(f"Wrote {report.write(options.output, outcomes, settings)}")
    return int(any(outcome.findings.failures for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
