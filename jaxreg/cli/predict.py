"""`jaxreg predict`."""

import argparse
import csv
import sys
from contextlib import nullcontext
from typing import Any

import numpy as np

import jaxreg as jr
from jaxreg.base.frames import listed
from jaxreg.base.named import Coded, NamedColumns
from jaxreg.base.schema import term_names
from jaxreg.base.tables import inert
from jaxreg.cli.cells import as_category, as_values, cell
from jaxreg.cli.header import Header
from jaxreg.cli.output import check_outputs, counted, note
from jaxreg.cli.sources import opened
from jaxreg.cli.spelling import Spelling


def run(options: argparse.Namespace) -> None:
    check_outputs([options.model, options.file], options.output)
    saved = jr.load(options.model)
    fit = getattr(saved, "fit", saved)
    if fit.schema.columns is None or fit.rank.ndim:
        raise ValueError(f"{options.model} must hold one fit that has column names, as jaxreg fit --save writes.")
    X, kept = _read(options, fit)
    targets = ["prediction"]
    if fit.intercept.size > 1:
        targets = [f"predicted {name}" for name in term_names(fit.target_names, fit.intercept.size, "y")]
    predictions = np.asarray(jr.predict(fit, X, missing="drop") if len(X) else []).reshape(len(X), len(targets))
    if gaps := int(np.isnan(predictions).any(1).sum()):
        note(f"warning: the prediction is NA in {counted(gaps, 'row')} with missing values.")

    # An empty cell alone would be a blank line, which many readers skip.
    numbers = ([value if value == value else "NA" for value in column] for column in predictions.T.tolist())
    with options.output.open("w", encoding="utf-8", newline="") if options.output else nullcontext(sys.stdout) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(inert, [*kept, *targets]))
        writer.writerows(zip(*(map(inert, texts) for texts in kept.values()), *numbers, strict=True))


def _read(options: argparse.Namespace, fit: Any) -> tuple[NamedColumns, dict[str, np.ndarray]]:
    levels = {category.column: category.levels for category in fit.schema.categories}
    with opened(options, fit.schema.columns) as source:
        header = Header(source.header)
        places, kept = {name: header.place(name) for name in fit.schema.columns}, header.select(options.keep)
        cells = source.read({place: name in levels for name, place in places.items()} | dict.fromkeys(kept, True))
    columns = {
        name: _known_levels(name, cells[place], source.spelling, levels[name])
        if name in levels
        else as_values(name, cells[place], source.spelling, may_be_category=False)
        for name, place in places.items()
    }
    return NamedColumns(columns), {header.names[place]: cells[place] for place in kept}


def _known_levels(name: str, texts: np.ndarray, spelling: Spelling, known: tuple[str, ...]) -> Coded:
    coded = as_category(texts, spelling, known)
    unseen = np.array([*(level not in known for level in coded.levels), False])[coded.codes]
    if unseen.any():
        row = int(unseen.argmax())
        raise ValueError(
            f"{cell(name, row)} has {texts[row]!r}, a level that the fit has not seen. It knows {listed(known)}."
        )
    return coded
