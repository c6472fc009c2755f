"""The runner of the experiments. CI runs the experiments themselves."""

import os

import jax
import numpy as np
import pytest

from experiments import straight_line
from experiments.__main__ import main
from experiments.findings import Findings, Simulated


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the exit status and the report."""
    # The quick form adds to XLA_FLAGS, which other tests' subprocesses would inherit.
    monkeypatch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"])

    def run(*arguments):
        return main([*arguments, "--quick", "--output", str(tmp_path)]), (tmp_path / "report.md").read_text()

    return run


def test_an_experiment_writes_its_report(run, tmp_path):
    status, report = run("straight_line", "--seed", "7")
    assert status == 0
    for text in (straight_line.__doc__, "Seed: 7", f"jax {jax.__version__}", jax.default_backend(), "| end points |"):
        assert text in report
    assert "(straight_line.png)" in report
    assert (tmp_path / "straight_line.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "disagree",
    [
        lambda findings: findings.agrees("claim", Simulated(np.array([1.0, 1.6]), 0.1), 1.0),
        lambda findings: findings.agrees("claim", Simulated(np.nan, 0.1), 1.0),
        lambda findings: findings.equal("claim", [1.0, 1.001], 1.0),
        lambda findings: findings.equal("claim", np.nan, 1.0),
        lambda findings: findings.holds("claim", [True, False]),
        lambda findings: 1 / 0,
    ],
    ids=["simulated", "simulated NaN", "exact", "exact NaN", "condition", "crash"],
)
def test_a_disagreement_fails_the_run_and_is_reported(run, monkeypatch, disagree):
    def experiment(settings):
        disagree(findings := Findings("setup"))
        return findings

    monkeypatch.setattr(straight_line, "run", experiment)
    status, report = run("straight_line")
    assert status == 1
    assert "**FAILED**" in report


def test_a_missing_gpu_is_an_error(run, capsys):
    if jax.default_backend() == "gpu":
        pytest.skip("there is a GPU")
    with pytest.raises(SystemExit, match="2"):
        run("--device", "gpu")
    assert "--device gpu was asked for" in capsys.readouterr().err
