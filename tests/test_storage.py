import io
import json
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import assert_close, table

import jaxreg as jr

SAVED = Path(__file__).parent / "saved"
FRAME = pd.DataFrame({"=x": [0.0, 1, 2, 3, 4, 5], "site": pd.Categorical(list("ababab"))})
Y = pd.Series([1.0, 3, 2, 6, 5, 9], name="größe")


def assert_same(loaded, original):
    assert jax.tree.structure(loaded) == jax.tree.structure(original)
    for new, old in zip(jax.tree.leaves(loaded), jax.tree.leaves(original), strict=True):
        np.testing.assert_array_equal(new, old, strict=True)


@pytest.fixture
def saved(tmp_path):
    jr.save(tmp_path / "model", jr.fit(jr.Ridge(), FRAME, Y))
    return tmp_path / "model"


def test_fits_come_back_whole(rng, tmp_path):
    X, targets = (np.float32(part) for part in table(rng, 20, 3, 2))
    for fit in (
        jr.fit(jr.Tuned(jr.Ridge()), FRAME, Y),
        jr.fit(jr.Stepwise(), X, targets),
        jr.path(jr.Lasso(), X, targets),
    ):
        jr.save(tmp_path / "model", fit)
        assert_same(jr.load(tmp_path / "model"), fit)


def test_an_inference_keeps_its_intervals_and_no_rows(rng, tmp_path):
    X, y = table(rng, 9001, 3)
    result = jr.infer(jr.OLS(), X, y, cov="HC3")
    jr.save(tmp_path / "model", result)
    loaded = jr.load(tmp_path / "model")
    assert_close(loaded.prediction_interval(X[:2]), result.prediction_interval(X[:2]), 0)
    assert str(loaded) == str(result)
    assert max(leaf.size for leaf in jax.tree.leaves(loaded)) == 16


def test_version_1_files_open():
    fit, inference = jr.load(SAVED / "fit-1.jaxreg"), jr.load(SAVED / "inference-1.jaxreg")
    assert fit.names == inference.fit.names == ("=x", "site=b") and fit.target_names == ("größe",)
    assert_close(jr.predict(fit, FRAME), jr.predict(jr.fit(jr.Ridge(fit.lam), FRAME, Y), FRAME))
    assert fit.curve.error.shape == fit.curve.grid.shape
    assert_close(inference.prediction_interval(FRAME), jr.infer(jr.OLS(), FRAME, Y).prediction_interval(FRAME))


def test_damage_is_refused_or_harmless(saved):
    original, data = jr.load(saved), saved.read_bytes()
    for place in range(0, len(data), 13):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 0x41]) + data[place + 1 :]):
            saved.write_bytes(damaged)
            try:
                assert_same(jr.load(saved), original)
            except ValueError as error:
                assert "damaged" in str(error) or "too large" in str(error)


def rewritten(path, name, change):
    with zipfile.ZipFile(path) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for entry, data in entries.items():
            archive.writestr(entry, change(data) if entry == name else data)
    return path


def test_newer_oversized_and_pickled_files_are_refused(saved):
    with pytest.raises(ValueError, match="too large"):
        jr.load(saved, max_bytes=100)
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}, {}]))
    for change in (
        lambda data: data.replace(b"(2,), }" + b" " * 11, b"(200000000000,), }"),
        lambda _: pickled.getvalue(),
    ):
        with pytest.raises(ValueError, match="does not hold the numbers"):
            jr.load(rewritten(saved, "fit.coef.npy", change))
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        jr.load(rewritten(saved, "header.json", lambda data: json.dumps(json.loads(data) | {"version": 2})))


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        jr.save(saved, jr.fit(jr.Ridge(2.0), FRAME, Y))
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
