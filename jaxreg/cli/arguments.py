"""The options of each command."""

import argparse
import codecs
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxreg.cli.methods import METHODS

_NAMES: dict[str, Any] = {"action": "extend", "nargs": "+", "default": [], "metavar": "COLUMN"}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="jaxreg", description="Linear estimators and their error, in JAX.")
    parser.add_argument("--version", action="version", version=f"jaxreg {version('jaxreg')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    fit = commands.add_parser("fit", help="fit a linear model to a file")
    _add_training(fit)
    fit.add_argument("--method", type=str.lower, choices=METHODS, default="ridge", help="default: %(default)s")
    fit.add_argument("--lam", type=float, help="the penalty of ridge or the lasso; default: chosen by validation")
    fit.add_argument("--no-standardize", dest="standardize", action="store_false", help="keep the columns' units")
    fit.add_argument("--save", type=Path, metavar="MODEL", help="write the model, for predict")

    predict = commands.add_parser("predict", help="write a prediction for each row of a file, as CSV")
    predict.add_argument("model", type=Path, metavar="MODEL", help="from fit --save")
    _add_reading(predict)
    predict.add_argument("-o", "--output", type=Path, metavar="CSV", help="default: standard output")
    predict.add_argument("--keep", **_NAMES, help="copy these columns to the output")

    compare = commands.add_parser("compare", help="rank OLS, ridge, lasso, PCR and stepwise by nested validation")
    _add_training(compare)
    compare.add_argument("--methods", type=str.lower, choices=METHODS, nargs="+", default=METHODS, help="default: all")
    compare.add_argument("--folds", type=int, default=10, help="outer folds; default: %(default)s")
    compare.add_argument("--seed", type=int, default=0, help="for dealing rows to folds; default: %(default)s")

    demo = commands.add_parser("demo", help="fit ridge, get its exact error, differentiate, train and simulate it")
    demo.add_argument("--figure", type=Path, default=Path("jaxreg-demo.png"), help="default: %(default)s")
    return parser.parse_args(arguments)


def _add_training(command: argparse.ArgumentParser) -> None:
    _add_reading(command)
    command.add_argument("--target", required=True, metavar="COLUMN", help="the column to predict")
    command.add_argument("--columns", **_NAMES, help="the predictors; default: all other columns")
    command.add_argument("--exclude", **_NAMES, help="columns to leave out")
    command.add_argument("--category", **_NAMES, help="columns to read as categories, whatever they hold")
    command.add_argument("--weights", metavar="COLUMN", help="the weight of each row")
    command.add_argument("--drop-missing", action="store_true", help="leave out rows with a missing value")
    command.add_argument("--plot", type=Path, metavar="FIGURE", help="write a figure: .png, .pdf or .svg")
    command.add_argument("--json", action="store_true", help="print JSON in place of the table")


def _add_reading(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="a local CSV, TSV or Parquet file")
    text = command.add_argument_group("text files")
    text.add_argument("--separator", type=_separator, help="one character, or 'tab'; default: found from the header")
    text.add_argument("--decimal", choices=("point", "comma"), help="the decimal mark; the other may group thousands")
    text.add_argument("--na", nargs="+", metavar="TEXT", help="what marks a missing value, in place of NA, null, ...")
    text.add_argument("--encoding", type=_encoding, default="utf-8", help="such as cp1252 or utf-16; default: utf-8")


def _separator(text: str) -> str:
    if text in ("tab", r"\t"):
        return "\t"
    if len(text) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError("give one character, or 'tab'")
    return text


def _encoding(text: str) -> str:
    try:
        name = codecs.lookup(text).name
    except LookupError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return "utf-8-sig" if name == "utf-8" else name
