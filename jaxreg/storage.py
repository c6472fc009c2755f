"""`save` and `load`. docs/files.md describes the format."""

import dataclasses
import json
import math
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxreg.base.results import Curve, Fit, History, Trace
from jaxreg.base.schema import Category, Schema
from jaxreg.base.status import Status
from jaxreg.base.tracing import has_float64, is_traced, to_jax
from jaxreg.core.compressed import Mean
from jaxreg.inference.covariance import Covariance, Frame
from jaxreg.inference.result import Estimates, Inference

FORMAT = "jaxreg"
VERSION = 1
_HEADER = "header.json"
_MOST_HEADER_BYTES = 2**26
_RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Fit, Status, Curve, History, Trace, Inference, Estimates, Covariance, Frame, Mean)
}


def save(path: str | os.PathLike[str], obj: Fit | Inference) -> None:
    """Write a result of `fit`, `path` or `infer`. The file appears whole or not at all.

    An inference is saved without its values for each row, such as residuals and leverage.
    """
    if not isinstance(obj, Fit | Inference):
        raise ValueError(f"save takes a path, and then a result of fit, path or infer, not a {type(obj).__name__}.")
    if is_traced(obj):
        raise ValueError("save cannot run under jit, vmap or grad. Return the fit, and then save it.")
    arrays: dict[str, np.ndarray] = {}
    content = _described(obj.without_rows() if isinstance(obj, Inference) else obj, type(obj).__name__.lower(), arrays)
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: there is no folder {Path(path).parent}.")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                header = {"format": FORMAT, "version": VERSION, "content": content}
                archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.lib.format.write_array(entry, array, version=(1, 0), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _described(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, Schema):
        return {"schema": dataclasses.asdict(value)}
    if dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value))
        parts = {field: _described(getattr(value, field), f"{name}.{field}", arrays) for field in fields}
        return {"record": type(value).__name__, "fields": parts}
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        arrays[name] = np.asarray(value)
        return {"array": name}
    return value


def load(path: str | os.PathLike[str], *, max_bytes: int = 2**32) -> Any:
    """Read what `save` wrote. Nothing in the file is run.

    Args:
        path: The file.
        max_bytes: Refuse a file whose contents are larger.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, max_bytes)
        except _Refused as refusal:
            raise ValueError(f"{path} {refusal}") from None
        except MemoryError:
            raise
        except Exception as error:  # Damage can surface as nearly any error of zipfile, json or NumPy.
            raise ValueError(f"{path} is damaged, or is not a file that jaxreg saved: {error}") from error


class _Refused(Exception):
    """The file is sound, but cannot be loaded here."""


def _read(archive: zipfile.ZipFile, max_bytes: int) -> Any:
    size = sum(entry.file_size for entry in archive.infolist())
    if size > max_bytes or archive.getinfo(_HEADER).file_size > _MOST_HEADER_BYTES:
        raise _Refused(f"is too large: it holds {size:,} bytes. If you expect that, raise max_bytes.")
    header = json.loads(archive.read(_HEADER))
    if header["format"] != FORMAT or header["version"] < 1:
        raise ValueError("its header names another format.")
    if header["version"] > VERSION:
        raise _Refused(f"has format version {header['version']}, newer than this jaxreg's {VERSION}. Upgrade jaxreg.")
    result = _rebuilt(header["content"], archive)
    fit = result.fit if isinstance(result, Inference) else result
    batch, names = fit.rank.shape, fit.names
    columns = fit.coef.shape[len(batch)]
    if fit.coef.shape != (*batch, columns, *fit.intercept.shape[len(batch) :]) or (names and len(names) != columns):
        raise ValueError("its coefficients, intercept and names do not agree.")
    return to_jax(result)


def _rebuilt(entry: Any, archive: zipfile.ZipFile) -> Any:
    if not isinstance(entry, dict):
        return entry
    if "array" in entry:
        return _array(archive, f"{entry['array']}.npy")
    if "record" in entry:
        return _RECORDS[entry["record"]](**{name: _rebuilt(part, archive) for name, part in entry["fields"].items()})
    schema = entry["schema"]
    columns, targets = (names and tuple(names) for names in (schema["columns"], schema["targets"]))
    categories = tuple(Category(column, tuple(levels), baseline) for column, levels, baseline in schema["categories"])
    return Schema(columns, categories, targets, schema["dropped"])


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """The bytes are read first, so that a shape can never ask for more memory than the entry has."""
    with archive.open(name) as entry:
        np.lib.format.read_magic(entry)
        shape, by_columns, dtype = np.lib.format.read_array_header_1_0(entry)
        data = entry.read()
    if dtype.kind not in "fiub" or len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{name} does not hold the numbers that it declares.")
    if dtype == np.float64 and not has_float64():
        raise _Refused("holds float64, but JAX's 64-bit mode is off. Unset JAX_ENABLE_X64.")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if by_columns else "C").astype(dtype.newbyteorder("="))
