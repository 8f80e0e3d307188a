"""Files as people save them, and output that stays text."""

import gzip
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import consensio
from consensio.cli import reading
from tests.cli.listings import CLEAN, LISTINGS, assert_refused, table_of

HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = LISTINGS.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
SHOWN = LISTINGS.assign(
    tax=LISTINGS.tax.map("${:,}".format),
    rate=LISTINGS.rate.map("{:.0%}".format),
    built=LISTINGS.built.dt.strftime("%m/%d/%Y"),
).to_csv(index=False)
SAVED = {
    "german.csv": GERMAN,
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title.csv": f'Sales, by price; 2020\nPrice\n5" pipes\n\n{GERMAN}',
    "listed.csv": f"Houses: size, tax, rate, town, built, price\n\n{CLEAN}",
    "empty.csv": f"{HEADER}\n,,,,,,\n \n\n{BODY}\n\n",
    "columns.tsv": LISTINGS.assign(**{"": None, "nothing": None}).to_csv(index=False, sep="\t"),
    "case.csv": f"{HEADER.upper().replace(',', ' , ')}\n{BODY}",
    "we[i]r*d's \\ a=1.csv": CLEAN,
    "a.csv.gz": gzip.compress(CLEAN.encode()),
    "a.csv.xz": lzma.compress(CLEAN.encode()),
    "a.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "a.jsonl": LISTINGS.astype({"built": str}).to_json(orient="records", lines=True),
    "a.parquet": LISTINGS.set_index(np.arange(120) * 7.5).to_parquet(),
}
TYPED = consensio.KFCBoostRegressor(max_iter=30, random_state=0, columns={"listing": "drop"})
TYPED.fit(LISTINGS.drop(columns="price"), LISTINGS.price)


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.fixture
def predict(command):
    consensio.save(TYPED, "model")
    return lambda content, *options, name="new.csv": command(
        "predict", "model", write(name, content), *options
    )


@pytest.fixture
def fit(command, monkeypatch):
    """With two quick experts, since reading is the point."""
    pool = consensio.default_experts
    monkeypatch.setattr("consensio._estimators.consensus.default_experts", lambda t: pool(t)[:2])
    return lambda content, *options, name="old.csv", target="price": command(
        "fit", write(name, content), "--target", target, "-o", "fitted", *options
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_it_was_saved_gives_the_model_of_the_clean_one(name, fit, command):
    answers = []
    for own, content in ("clean.csv", CLEAN), (name, SAVED[name]):
        assert fit(content, "--drop", "listing", name=own).returncode == 0
        answers.append(table_of(command("predict", "fitted", "clean.csv")).prediction)
    np.testing.assert_array_equal(*answers)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SAVED, "shown.csv"])
def test_a_model_of_typed_columns_predicts_from_any_text(name, predict, monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_ROWS", 50)
    found = table_of(predict(SAVED.get(name, SHOWN), name=name))
    np.testing.assert_array_equal(found.prediction, TYPED.predict(LISTINGS))


def test_two_runs_give_one_file(fit):
    files = {(fit(CLEAN).returncode, Path("fitted").read_bytes()) for _ in range(2)}
    assert [status for status, _ in files] == [0]


def test_what_is_ambiguous_names_its_option(predict, fit):
    row, expected = "size,tax,rate,town,built\n80,{},0,Århus,{}\n", LISTINGS[:1].copy()
    expected[["size", "tax", "rate", "town", "built"]] = (
        80,
        1234,
        0,
        "Århus",
        pd.Timestamp(2001, 4, 3),
    )
    text = row.format("1.234", "03/04/2001")
    assert_refused(predict(text), "'1.234'", "--decimal")
    assert_refused(predict(text, "--decimal", ","), "'03/04/2001'", "--date-format")
    found = table_of(predict(text, "--decimal", ",", "--date-format", "%d/%m/%Y"))
    assert found.prediction[0] == TYPED.predict(expected)[0]
    assert_refused(predict(row.format(1234, 36984)), "36984", "--date-format")

    rows = [(f"{1 + i % 9}.{111 + i}", f"{1 + i % 11}/{2 + i % 7}/2001") for i in range(40)]
    text = "price;built\n" + "\n".join(map(";".join, rows))
    assert_refused(fit(text), "--decimal")
    assert_refused(fit(text, "--decimal", ","), "--date-format")
    assert fit(text, "--decimal", ",", "--date-format", "%d/%m/%Y").returncode == 0
    assert consensio.load("fitted").predict([{"built": "2001-02-03"}]) > 1000


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(predict, encoding):
    assert_refused(predict(CLEAN.encode(encoding)), "--encoding")
    assert predict(CLEAN.encode(encoding), "--encoding", encoding).stdout == predict(CLEAN).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        (CLEAN + "1,2,3\n", "a.csv", "Row 121 below the header ('1') has fewer"),
        (CLEAN + "1,2,3,4,a,b,7,8\n", "a.csv", "('1') has more"),
        (CLEAN + "1,2,3,4,a,b,7,8,9\n", "a.csv", "Row 121 below the header has more"),
        (CLEAN + '1,2,3,4,"a,b,7\n', "a.csv", "quote"),
        (CLEAN + '1,2,3,4,a,2001-01-01,"7\n' + BODY[:30], "a.csv", "quote"),
        (CLEAN.replace("size", "seize"), "a.csv", "Did you mean 'seize'?"),
        (CLEAN.replace("price", "size"), "a.csv", "2 columns are named 'size'"),
        (HEADER, "a.csv", "no rows"),
        ("", "a.csv", "empty"),
        ("size," * 10_001, "a.csv", "10,000 columns"),
        ("x" * 2_100_000, "a.csv", "2,000,000 bytes"),
        (CLEAN + "x" * 2_100_000 + ",1,1,1,1,1,1\n", "a.csv", "2,000,000 bytes"),
        *[(CLEAN, f"a.{one}", "Cannot") for one in ("xlsx", "parquet", "jsonl", "csv.gz", "xz")],
        (SAVED["a.csv.gz"][:500], "a.csv.gz", "Copy it again"),
    ],
    ids=range(18),
)
def test_a_bad_file_gets_one_line(predict, content, name, words):
    assert_refused(predict(content, "-o", "out.csv", name=name), words)
    assert not Path("out.csv").exists()


@pytest.mark.slow
def test_percentages_are_read_alike_in_fit_predict_and_report(fit, command):
    assert fit(SHOWN, "--drop", "listing").returncode == 0
    LISTINGS.to_excel("book.xlsx")
    assert len({command("predict", "fitted", one).stdout for one in ("old.csv", "book.xlsx")}) == 1
    assert fit(SHOWN, "--drop", "listing", target="rate").returncode == 0
    assert command("report", "fitted", "old.csv", "-o", "page.html").returncode == 0
    assert "well above the expected" not in Path("page.html").read_text("utf-8")


def test_a_blank_line_in_one_column_is_a_row_and_words_cost_numbers_no_digits(command):
    consensio.save(
        consensio.KFCBoostRegressor(max_iter=3).fit(LISTINGS[["tax"]], LISTINGS.price), "m"
    )
    assert len(table_of(command("predict", "m", write("a.csv", "tax\n5\n\n7\n")))) == 3
    pd.DataFrame({"tax": [1.5e-10, "low", "007"]}).to_excel("a.xlsx", index=False)
    kept = command("predict", "m", "a.xlsx", "--keep", "tax").stdout.split()
    assert [row.split(",")[0] for row in kept] == ["tax", "1.5e-10", "low", "007"]


def test_a_target_that_is_no_number_is_left_out_and_named(fit):
    found = fit(LISTINGS.assign(price=["ask", *LISTINGS.price[1:]]).to_csv(index=False))
    assert "on 119 rows" in found.stdout and "'ask'" in found.stderr


def test_check_draws_its_sample_from_the_whole_file(command, monkeypatch):
    consensio.save(TYPED, "model")
    monkeypatch.setattr(reading, "_BATCH_ROWS", 100)
    monkeypatch.setattr("consensio.cli.predicting.MAX_SAMPLED_ROWS", 120)
    late = pd.concat([LISTINGS, *[LISTINGS.assign(tax=None)] * 4]).to_csv(index=False)
    found = command("check", "model", write("late.csv", late))
    assert found.returncode == 3 and "120 of the 600 rows" in found.stderr


def test_a_row_of_totals_is_pointed_out(predict):
    totals = LISTINGS[["size", "tax", "rate"]].sum().to_frame().T
    assert "Row 121 looks like" in predict(pd.concat([LISTINGS, totals]).to_csv()).stderr


def test_an_input_is_never_replaced(predict):
    for name in ("new.csv", "./model"):
        assert_refused(predict(CLEAN, "-o", name), "is an input")


def test_formulas_stay_text_and_numbers_stay_numbers(predict):
    notes = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =x", "-5", "+3.5", "007", "#1", 'a "b"']
    content = LISTINGS[:10].assign(**{"=note": notes}).to_csv(index=False)
    found = predict(content, "--keep", "=note")
    assert table_of(found)["'=note"].tolist() == [f"'{one}" for one in notes[:5]] + notes[5:]
    assert "6 cell(s)" in found.stderr
    readers = {
        "a.parquet": pd.read_parquet,
        "a.jsonl.gz": lambda one: pd.read_json(one, lines=True),
    }
    for name, read in readers.items():
        assert not predict(content, "--keep", "=note", "-o", name).stderr
        assert read(name)["=note"].tolist() == notes


def test_control_characters_do_not_reach_the_terminal(fit):
    content = CLEAN.replace("tax", "t\x1b[2Jax")
    for found in (fit(content), fit(content, target="t\x1bax")):
        assert "t\\x1b[2Jax" in found.stdout + found.stderr
        assert "\x1b" not in found.stdout + found.stderr


@pytest.mark.slow
def test_classes_are_told_from_values_and_rows_without_one_are_counted(fit, command):
    dear = np.where(LISTINGS.price > 450, "Dear", "cheap").astype(object)
    dear[:4] = None, "n/a", " CHEAP ", "dear"
    content = LISTINGS.assign(price=dear).to_csv(index=False)
    found = fit(content, "--cost", "dear", "cheap", 3)
    assert "2 classes" in found.stdout and "2 row(s) with no target" in found.stderr
    table = table_of(command("predict", "fitted", "old.csv", "--interval", 0.9, "--reasons", 1))
    assert (table.prediction == "Dear").tolist() == (table.probability_Dear > 0.25).tolist()
    assert set(table.set) <= {"Dear", "cheap", "Dear | cheap"}
    assert command("report", "fitted", "old.csv", "-o", "page.html").returncode == 0

    stars = LISTINGS.assign(price=LISTINGS.price.rank() // 41).to_csv(index=False)
    assert "3 classes" in fit(stars).stdout
    assert "as values" in fit(stars, "--task", "regression").stdout
    assert "Poisson" in fit(stars, "--loss", "poisson").stdout


def test_options_reach_the_model(fit):
    options = "--time", "BUILT", "--subject", "none", "--weights", "tax", "--groups", "listing"
    assert fit(CLEAN, *options, "--column", "rate=category", "--seed", 7).returncode == 0
    model = consensio.load("fitted")
    assert (model.time, model.subject, model.random_state) == ("built", None, 7)
    kinds = dict(zip(model.columns_.name, model.columns_.kind, strict=True))
    assert (kinds["listing"], kinds["rate"], "tax" in kinds) == ("drop", "category", False)
    assert_refused(fit(CLEAN, "--weights", "price"), "another option")
    assert_refused(fit(CLEAN, "--effort", "lots"), "--effort")


def test_the_sheet_with_the_header_is_read_unless_one_is_named(command):
    consensio.save(TYPED, "model")
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"About": ["Sales"]}).to_excel(book, sheet_name="Notes")
        for name, rows in ("All", LISTINGS), ("Few", LISTINGS[:3]):
            rows.to_excel(book, sheet_name=name, index=False)
    found = command("predict", "model", "book.xlsx", "--keep", "tax", "--keep", "built")
    assert "'All' was read" in found.stderr
    assert found.stdout.split()[1].startswith(f"{LISTINGS.tax[0]},{LISTINGS.built[0]:%F},")
    assert len(table_of(command("predict", "model", "book.xlsx", "--sheet", "few"))) == 3
    assert_refused(command("predict", "model", "book.xlsx", "--sheet", "x"), "'Few'")
