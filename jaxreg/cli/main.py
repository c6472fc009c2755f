"""Arguments and exit status of the `jaxreg` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from jaxreg.cli.demo import run_demo


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jaxreg", description="Linear estimators and their error, in JAX.")
    parser.add_argument("--version", action="version", version=f"jaxreg {version('jaxreg')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", help="fit ridge, get its exact error, differentiate, train and simulate it")
    demo.add_argument("--figure", type=Path, default=Path("jaxreg-demo.png"), help="default: %(default)s")
    demo.set_defaults(run=lambda options: run_demo(options.figure))
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (ValueError, OSError) as error:
        print(f"jaxreg: {error}", file=sys.stderr)
        return 1
    return 0
