"""The Markdown report of a run."""

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.findings import Findings, Settings, Simulated

PACKAGES = ("jaxreg", "jax", "jaxlib", "numpy", "scipy", "optax", "matplotlib", "scikit-learn")


class Outcome(NamedTuple):
    name: str
    question: str
    findings: Findings
    seconds: float

    @property
    def verdict(self) -> str:
        failed, total = len(self.findings.failures), len(self.findings.checks)
        return f"FAILED {failed} of {total}" if failed else f"passed {total} of {total}"


def cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Simulated):
        mcse = float(value.mcse)
        # Digits past the second of the standard error are noise.
        places = max(0, 1 - int(np.floor(np.log10(mcse)))) if mcse > 0 else 0
        return f"{float(value.estimate):.{places}f} ({mcse:.{places}f})"
    return ", ".join(f"{each:.5g}" for each in np.ravel(value))


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    alignments = ["---" if all(isinstance(row.get(each, ""), str) for row in rows) else "--:" for each in headings]
    lines = [headings, alignments, *([cell(row.get(each, "")) for each in headings] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def installed(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"{package} (not installed as a package)"


def overview(outcomes: Sequence[Outcome], settings: Settings) -> list[str]:
    devices = jax.devices()
    facts = [
        f"- Device: {jax.default_backend()} ({len(devices)} x {devices[0].device_kind}), "
        f"{platform.system()} {platform.machine()}",
        f"- Versions: Python {platform.python_version()}, {', '.join(map(installed, PACKAGES))}",
        f"- Seed: {settings.seed}",
        f"- Form: {'quick' if settings.quick else 'full'}",
    ]
    summary = [
        {"experiment": f"[{each.name}](#{each.name})", "checks": each.verdict, "seconds": round(each.seconds, 1)}
        for each in outcomes
    ]
    key = "A number in brackets is a standard error. Error bars are 95% Monte Carlo intervals."
    return ["# jaxreg experiments", "\n".join(facts), table(summary), key]


def write(folder: Path, outcomes: Sequence[Outcome], settings: Settings) -> Path:
    blocks = overview(outcomes, settings)
    for name, question, findings, _ in outcomes:
        blocks += [f"## {name}", f"**{question}**", findings.setup]
        if findings.rows:
            blocks.append(table(findings.rows))
        blocks += [f"Note: {note}" for note in findings.notes]
        if findings.figure:
            findings.figure.savefig(folder / f"{name}.png", dpi=110)
            blocks.append(f"![{question}]({name}.png)")
        checks = [
            {"check": claim, "result": "passed" if passed else "**FAILED**", "largest gap": detail}
            for claim, passed, detail in findings.checks
        ]
        if checks:
            blocks.append(table(checks))
    path = folder / "report.md"
    path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    return path
