import csv
import io
import json
import os
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest

import jaxreg as jr
from jaxreg.cli import sources
from jaxreg.cli.main import main

RNG = np.random.default_rng(0)
SIZE, AGE = RNG.uniform(500, 3000, 30).round(2), RNG.integers(1, 60, 30)
REGION = np.array(["north", "south", "east"] * 10)
PRICE = (SIZE / 10 - AGE + 20 * (REGION == "north") + RNG.normal(0, 20, 30)).round(2)
X = np.column_stack([SIZE, AGE, REGION == "north", REGION == "south"])
ROWS = [",".join(map(str, row)) for row in zip(SIZE, AGE, REGION, PRICE, strict=True)]
HEADER = "size,age,region,price"
RIDGE = jr.Tuned(jr.Ridge(standardize=True))


def lines(*parts):
    return "".join(f"{part}\n" for part in parts)


def with_cell(row, column, value):
    rows = [each.split(",") for each in ROWS]
    rows[row - 1][column] = value
    return lines(HEADER, *map(",".join, rows))


CLEAN = lines(HEADER, *ROWS)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a scratch folder, after writing `text` to data.csv."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, text=None, status=0):
        if text is not None:
            (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        code, output = main(list(arguments)), capsys.readouterr()
        assert code == status, output.err
        assert all(line.startswith("jaxreg: ") for line in output.err.splitlines())
        assert "unexpected" not in output.err and not (status and output.out)
        return output

    return run


@pytest.fixture
def fit(run):
    def fit(text, *options, file="data.csv"):
        return json.loads(run("fit", file, "--target", "price", "--json", *options, text=text).out)

    return fit


def assert_same(result, expected):
    estimates = [result["intercept"], *result["coefficients"].values()]
    np.testing.assert_allclose(estimates, np.append(expected.intercept, expected.coef), rtol=1e-6, atol=1e-9)


def table(text):
    return list(csv.reader(io.StringIO(text)))


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "decimal commas and a blank row": EUROPEAN + ";;;\n",
    "mark and line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 5),
    "blank rows": lines("", HEADER, "", *ROWS[:9], ",,,", "  ", ",", ",,,,,,", *ROWS[9:], "", ""),
    "titles": lines("Houses, by price", "target,price,,", ",,,", HEADER, *ROWS),
    "index": lines("," + HEADER, *(f"{number},{row}" for number, row in enumerate(ROWS))),
    "row names": lines(HEADER, *(f'"{number}",{row}' for number, row in enumerate(ROWS, 1))),
    "spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("price", "PRICE"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "thousands": lines(
        HEADER, *(f'"{size:,.2f}",{row.partition(",")[2]}' for size, row in zip(SIZE, ROWS, strict=True))
    ),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_untidy_files_give_the_library_fit(fit, text):
    result = fit(text)
    assert_same(result, jr.fit(RIDGE, X, PRICE))
    assert list(result["coefficients"]) == ["size", "age", "region=north", "region=south"]
    assert (result["rows"], result["categories"]) == (30, {"region": ["east", "north", "south"]})


REFUSED = {
    "stray word": (with_cell(7, 1, "old"), "'age', data row 7, has 'old'"),
    "stray word in the target": (with_cell(7, 3, "?"), "'price', data row 7, has '?'"),
    "stray word among codes": (lines("x,price", *["1,2", "2,5"] * 9, "two,3"), "'x', data row 19, has 'two'"),
    "stray number": (with_cell(4, 2, "12"), "'region', data row 4, has the number '12'"),
    "missing": (with_cell(3, 0, " NA "), "'size', data row 3, is empty or marked as missing"),
    "infinite": (with_cell(3, 0, "inf"), "'size', data row 3, is infinite"),
    "unit": (with_cell(2, 1, "5%"), "'5%', which is not a plain number"),
    "dates": (lines("day,price", *["2024-01-02,1", "2024-01-03,2"] * 5), "'day' holds dates"),
    "identifiers": (lines("id,price", *(f"h{row},{row}" for row in range(9))), "--exclude 'id'"),
    "short row": (CLEAN + "1,2,north\n", "Line 32 of data.csv, which starts '1,2,north', has fewer"),
    "long row": (with_cell(5, 0, "1,5"), "Line 6 of"),
    "open quote": (with_cell(5, 2, '"north'), "Line 6 of"),
    "points or thousands": ("x;price\n1.234;1\n2.500;2\n", "--decimal point or --decimal comma"),
    "commas or thousands": ("x;price\n1,234;1\n2,500;2\n", "--decimal point or --decimal comma"),
    "point among commas": (EUROPEAN + "1.234;3;north;2,5\n", "'size', data row 31, has '1.234'"),
    "repeated name": (CLEAN.replace("age", "size"), "Columns 1 and 2"),
    "unnamed column": (CLEAN.replace("age", ""), "Column 2 has values but no name"),
    "misspelt target": (CLEAN.replace("price", "prise"), "Did you mean 'prise'?"),
    "target is a level": ("x,kind\n1,cost\n2,price\n3,cost\n", "no column 'price'"),
    "encoding": (CLEAN.replace("east", "öst").encode("cp1252"), "--encoding"),
    "empty": ("\n", "is empty"),
    "no rows": (HEADER, "no rows"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_doubtful_files_are_refused_with_the_cause(run, text, message):
    assert message in run("fit", "data.csv", "--target", "price", text=text, status=1).err


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("many,2", "'x', data row 60,001, has 'many'"),
        (",2", "'x', data row 60,001, is empty"),
        ("1,2,3", "Line 60,002"),
        ("1", "Line 60,002"),
        ('1,"2', "Line 60,002"),
    ],
)
def test_oddities_far_below_the_sample(run, last, message):
    text = lines("x,price", *["1,2", "2,5", "4,6"] * 20_000, last, "3,3")
    assert message in run("fit", "data.csv", "--target", "price", text=text, status=1).err


def test_late_decimals_are_not_rounded(fit):
    x, y = np.append(np.tile([1, 2, 4], 9000), 0.4), np.append(np.tile([2, 5, 6], 9000), 900.5)
    result = fit(lines("x,price", *map("{:g},{:g}".format, x, y)), "--lam", "0")
    assert result["coefficients"]["x"] == pytest.approx(np.polyfit(x, y, 1)[0], 1e-10)


def test_options_settle_doubtful_files(fit):
    text = "x;price\n1.000;1\n2.000;3\n3.000;5\n"
    for mark, slope in ("point", 2), ("comma", 0.002):
        assert fit(text, "--decimal", mark, "--lam", "0")["coefficients"]["x"] == pytest.approx(slope)
    assert_same(fit(CLEAN.encode("utf-16"), "--encoding", "utf-16"), jr.fit(RIDGE, X, PRICE))
    assert_same(fit(CLEAN.replace(",", " "), "--separator", " "), jr.fit(RIDGE, X, PRICE))
    assert fit(CLEAN.replace("north", "NA"), "--na", "")["categories"] == {"region": ["NA", "east", "south"]}
    assert fit(with_cell(1, 0, "?"), "--na", "?", "--drop-missing")["dropped"] == 1


@pytest.mark.thorough
def test_ols_agrees_with_the_normal_equations(fit):
    result = fit(CLEAN, "--method", "ols", "--columns", "SIZE", "region", "--weights", "age")
    design = np.column_stack([np.ones(30), X[:, [0, 2, 3]]]) * np.sqrt(AGE)[:, None]
    coef, rss, *_ = np.linalg.lstsq(design, PRICE * np.sqrt(AGE))
    stderr = np.sqrt(rss / 26 * np.linalg.inv(design.T @ design).diagonal())
    np.testing.assert_allclose([result["intercept"], *result["coefficients"].values()], coef, rtol=1e-9)
    np.testing.assert_allclose(list(result["std_errors"].values()), stderr, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "estimator"),
    [
        (["--lam", "3", "--no-standardize"], jr.Ridge(3.0)),
        (["--method", "lasso"], jr.Tuned(jr.Lasso(standardize=True))),
        (["--method", "pcr"], jr.Tuned(jr.PCR(standardize=True))),
        (["--method", "stepwise"], jr.Tuned(jr.Stepwise("forward", standardize=True))),
    ],
)
def test_methods(fit, options, estimator):
    assert_same(fit(CLEAN, *options), jr.fit(estimator, X, PRICE))


def test_dropped_rows_are_counted_and_leave_no_level(run, fit):
    text = CLEAN + "NA,NA,NA,NA\n900,,west,5\n"
    assert_same(fit(text, "--drop-missing"), jr.fit(RIDGE, X, PRICE))
    shown = run("fit", "data.csv", "--target", "price", "--drop-missing").out
    assert "2 rows with missing values left out" in shown and "region is a category" in shown


def test_parquet(run, fit):
    run("fit", "data.csv", "--target", "price", text=CLEAN)
    duckdb.execute("COPY (SELECT *, DATE '2024-01-02' AS day FROM 'data.csv') TO 'plain.parquet'")
    os.rename("plain.parquet", "it's [a]*.parquet")
    assert_same(fit(None, "--exclude", "day", file="it's [a]*.parquet"), jr.fit(RIDGE, X, PRICE))
    assert "'day' holds dates" in run("fit", "it's [a]*.parquet", "--target", "price", status=1).err


def test_a_name_is_one_local_file(run, fit, tmp_path):
    (tmp_path / "it's a1.csv").write_text(lines(HEADER, *ROWS[:9]))
    for name in "it's a*.csv", "it's a[1].csv", "it's a?.csv":
        (tmp_path / name).write_text(CLEAN)
        assert fit(None, file=name)["rows"] == 30
    assert "not a local file" in run("fit", (tmp_path / "it's a1.csv").as_uri(), "--target", "y", status=1).err
    assert "does not exist" in run("fit", "*.csv", "--target", "y", status=1).err


def test_predict_gives_one_row_per_row(run, fit, tmp_path):
    fit(CLEAN, "--save", "model")
    text = "id;REGION;age;size\n=1+1;south;3;900,5\n007;north;NA;800\n,;NA;NA;NA\nd;east;5;700\n"
    result = run("predict", "model", "data.csv", "--keep", "id", text=text)
    header, *rows = table(result.out)
    assert header == ["id", "prediction"] and [row[0] for row in rows] == ["'=1+1", "007", ",", "d"]
    assert rows[1][1] == rows[2][1] == "NA" and "2 rows" in result.err
    expected = jr.predict(jr.fit(RIDGE, X, PRICE), [[900.5, 3, 0, 1], [700, 5, 0, 0]])
    np.testing.assert_allclose([float(rows[0][1]), float(rows[3][1])], expected, rtol=1e-8)
    assert not run("predict", "model", "data.csv", "--keep", "id", "-o", "out.csv").out
    assert (tmp_path / "out.csv").read_text() == result.out
    assert run("predict", "model", "data.csv", text=HEADER).out == "prediction\n"
    assert "row 2, has 'west'" in run("predict", "model", "data.csv", text=with_cell(2, 2, "west"), status=1).err
    assert "no column 'age'" in run("predict", "model", "data.csv", text="size,region\n1,east\n", status=1).err


def test_levels_keep_their_spelling(run, fit):
    text = lines("zip,price", "01,10", "1,20", "1.0,30", "01,12", "1,22", "1.0,32")
    fit(text, "--category", "zip", "--lam", "0", "--save", "model")
    rows = table(run("predict", "model", "data.csv", text="zip\n1\n\n01\n1.0\n").out)[1:]
    assert [cell if cell == "NA" else round(float(cell), 9) for (cell,) in rows] == [21, "NA", 11, 31]


def test_outputs_never_overwrite_inputs(run, fit, tmp_path):
    fit(CLEAN, "--save", "model")
    os.link("data.csv", "twin.png")
    for command in (
        ["fit", "data.csv", "--target", "price", "--save", "./data.csv"],
        ["fit", "data.csv", "--target", "price", "--save", "a.png", "--plot", "a.png"],
        ["compare", "data.csv", "--target", "price", "--plot", "twin.png"],
        ["predict", "model", "data.csv", "-o", "model"],
    ):
        assert "would overwrite" in run(*command, status=1).err
    assert (tmp_path / "data.csv").read_text() == CLEAN


def test_compare_is_nested_and_paired(run):
    options = ["--target", "price", "--json", "--folds", "3", "--methods", "ols", "ridge", "lasso"]
    results = json.loads(run("compare", "data.csv", *options, text=CLEAN).out)["methods"]
    folds = np.random.default_rng(0).permutation(30) % 3
    estimators = {"ols": jr.OLS(), "ridge": RIDGE, "lasso": jr.Tuned(jr.Lasso(standardize=True))}
    losses = {name: np.zeros(30) for name in estimators}
    for name, estimator in estimators.items():
        for held in folds == np.arange(3)[:, None]:
            predictions = jr.predict(jr.fit(estimator, X[~held], PRICE[~held]), X[held])
            losses[name][held] = (PRICE[held] - np.asarray(predictions)) ** 2
    best = min(losses.values(), key=np.mean)
    for each in results:
        loss = losses[each["method"]]
        expected = loss.mean(), loss.std(ddof=1) / 30**0.5, (loss - best).mean(), (loss - best).std(ddof=1) / 30**0.5
        found = [each[key] for key in ("mse", "std_error", "excess", "paired_std_error")]
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_compare_with_more_columns_than_rows(run, rng):
    wide = rng.normal(size=(16, 25))
    rows = np.column_stack([wide, 5 * wide[:, 0] + rng.normal(0, 0.1, 16)])
    text = lines(*(",".join(map(str, row)) for row in [[*(f"x{each}" for each in range(25)), "y"], *rows]))
    result = run("compare", "data.csv", "--target", "y", "--folds", "4", "--json", text=text)
    errors = {each["method"]: each["mse"] for each in json.loads(result.out)["methods"]}
    assert len(errors) == 5 and max(errors["lasso"], errors["stepwise"]) < 0.5 < errors["ols"] < 100
    assert "warning: ols: X is rank deficient" in result.err


@pytest.mark.thorough
def test_warnings_are_one_line_and_json_stays_valid(run):
    text = lines("a,b,price", *(f"{row},{2 * row},{row % 3}" for row in range(9)))
    result = run("fit", "data.csv", "--target", "price", "--method", "ols", "--json", text=text)
    content = json.loads(result.out, parse_constant=pytest.fail)
    assert content["flags"] == ["rank_deficient"] and content["std_errors"]["a"] is None
    assert result.err.startswith("jaxreg: warning: X is rank deficient") and result.err.count("\n") == 1


@pytest.mark.thorough
def test_names_stay_text_in_figures(run, tmp_path):
    import matplotlib

    text = lines("=1+1,<b>,region,a_b & $c$", *ROWS)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        run("fit", "data.csv", "--target", "a_b & $c$", "--plot", "fit.svg", text=text)
        run("compare", "data.csv", "--target", "a_b & $c$", "--plot", "compare.svg", "--methods", "ols", "ridge")
    for name in ">=1+1<", ">&lt;b&gt;<", ">a_b &amp; $c$<":
        assert name in (tmp_path / "fit.svg").read_text()
    assert ">a_b &amp; $c$<" in (tmp_path / "compare.svg").read_text()


def test_a_missing_extra_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    for name in "fit", "training", "sources":
        monkeypatch.delitem(sys.modules, f"jaxreg.cli.{name}", raising=False)
    assert '".[cli]"' in run("fit", "data.csv", "--target", "price", text=CLEAN, status=1).err


def test_interrupt(run, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(jr, "fit", interrupted)
    assert run("fit", "data.csv", "--target", "price", text=CLEAN, status=130).err == "jaxreg: interrupted.\n"


@pytest.mark.thorough
def test_a_whole_process_loads_little_and_survives_a_closed_pipe(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN + ",,,\n")
    script = """
import sys
from jaxreg.cli import sources
from jaxreg.cli.main import main
data, model = sys.argv[1:]
codes = main(["fit", data, "--target", "price", "--save", model]), main(["predict", model, data])
heavy = {"pandas", "polars", "pyarrow", "narwhals", "matplotlib", "optax", "scipy.special", "jaxreg.cli.demo"}
print(*codes, *heavy.intersection(sys.modules), file=sys.stderr)
"""
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", script, tmp_path / "data.csv", tmp_path / "model"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.stderr.splitlines() == ["jaxreg: Skipped 1 row of empty cells."] * 2 + ["141 0"]


@pytest.mark.thorough
@pytest.mark.parametrize("ending", ["", ",,\n"], ids=["clean", "untidy"])
def test_a_file_read_in_parallel_keeps_its_order(run, fit, monkeypatch, ending):
    monkeypatch.setitem(sources._SETTINGS, "threads", 8)
    fit("x,price\n0,0\n1,1\n2,2\n", "--lam", "0", "--save", "model")
    text = lines("x,filler,price", *(f"{row},{'a' * 200},1" for row in range(300_000))) + ending
    predictions = np.array(run("predict", "model", "data.csv", text=text).out.split()[1:], float)
    np.testing.assert_allclose(predictions, np.arange(300_000), atol=1e-6)


def test_a_table_as_r_writes_it_gives_the_clean_result(run):
    rows = [f'"{number}" ' + row.replace(",", " ") for number, row in enumerate(ROWS, 1)]
    arguments = ("fit", "data.csv", "--target", "price", "--json")
    written = run(*arguments, text=lines('"size" "age" "region" "price"', *rows))
    assert json.loads(written.out) == json.loads(run(*arguments, text=CLEAN).out)


def test_parquet_from_pandas_keeps_its_categories_and_its_index_out(run):
    zone = np.unique(REGION, return_inverse=True)[1]
    for levels in zone, zone.astype(str):
        frame = pd.DataFrame({"size": SIZE, "age": AGE, "zone": pd.Categorical(levels), "price": PRICE})
        frame.set_index(pd.Index(RNG.permutation(30), name="id")).to_parquet("data.parquet")
        found = json.loads(run("fit", "data.parquet", "--target", "price", "--json", "--save", "model").out)
        assert list(found["coefficients"]) == ["size", "age", "zone=1", "zone=2"]
        np.testing.assert_allclose(list(found["coefficients"].values()), jr.fit(RIDGE, X, PRICE).coef, 1e-9)
        assert len(run("predict", "model", "data.parquet").out.splitlines()) == 31


def test_spaces_separate_beside_decimal_commas_and_a_short_row_is_named(run):
    arguments = ("fit", "data.csv", "--target", "price", "--json")
    spaced = EUROPEAN.replace(";", " ")
    assert json.loads(run(*arguments, text=spaced).out) == json.loads(run(*arguments, text=CLEAN).out)
    assert "Line 32" in run(*arguments, text=spaced + "1 2\n", status=1).err
