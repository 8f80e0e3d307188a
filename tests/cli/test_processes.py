"""The commands, run as a user runs them."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import consensio
from tests.cli.listings import CLEAN, LISTINGS, assert_refused, table_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory, process):
    folder = tmp_path_factory.mktemp("listings")
    LISTINGS.to_excel(folder / "sales.xlsx", index=False, startrow=2, startcol=1)
    (folder / "new.csv").write_text(CLEAN, "utf-8")
    fitted = process("fit", "sales.xlsx", "--target", "price", "--output", "model", cwd=folder)
    assert "as values (regression) on 120 rows" in fitted.stdout, fitted.stderr
    assert "Read as date: built" in fitted.stdout and "The best constant has" in fitted.stdout
    return folder


@pytest.mark.slow
def test_from_a_workbook_to_predictions_and_a_report(folder, process):
    options = "--keep", "listing", "--interval", 0.9, "--reasons", 2
    found = table_of(process("predict", "model", "-", *options, input=CLEAN, cwd=folder))
    model = consensio.load(folder / "model")
    assert found.listing.tolist() == LISTINGS.listing.tolist()
    np.testing.assert_array_equal(found.prediction, model.predict(LISTINGS))
    np.testing.assert_array_equal(found[["lower", "upper"]].T, model.predict_interval(LISTINGS))
    largest = np.abs(model.explain(LISTINGS).contributions).max(axis=1)
    np.testing.assert_allclose(found.effect_1.abs(), largest)
    assert found.reason_1.str.startswith("size = ").mean() > 0.5
    assert process("report", "model", "new.csv", "-o", "page.html", cwd=folder).returncode == 0
    assert "Test rows" in (folder / "page.html").read_text("utf-8")


@pytest.mark.slow
def test_check_has_a_status_of_its_own(folder, process):
    assert process("check", "model", "new.csv", cwd=folder).returncode == 0
    broken = LISTINGS.assign(size=10.764 * LISTINGS["size"]).to_csv()
    found = process("check", "model", "-", input=broken, cwd=folder)
    assert found.returncode == 3 and "against" in found.stdout


def test_help_imports_nothing_heavy_and_has_examples():
    for name in ("", "fit", "predict", "check", "report", "export"):
        command = [sys.executable, "-X", "importtime", "-m", "consensio", *name.split(), "--help"]
        shown = subprocess.run(command, capture_output=True, text=True, check=True)
        assert f"  consensio {name}" in shown.stdout.partition("Example")[2]
        assert " click" in shown.stderr and " numpy" not in shown.stderr


def test_without_the_extra_it_says_what_to_install():
    code = "import sys; sys.modules['duckdb'] = None; from consensio.cli import main; main()"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert_refused(found, "consensio[cli]", "duckdb")


@pytest.mark.skipif(os.name != "posix", reason="It sends signals and limits the size of files")
class TestAnEarlierOutputSurvives:
    @pytest.fixture(autouse=True)
    def nothing_changes(self, folder, tmp_path, monkeypatch):
        (output := folder / "earlier.csv").write_text("earlier")
        before = set(folder.iterdir())
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        yield
        assert output.read_text() == "earlier"
        assert set(folder.iterdir()) == before and not list(tmp_path.iterdir())

    @pytest.mark.slow
    @pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
    def test_a_signal(self, folder, name):
        command = [sys.executable, "-m", "consensio", "predict", "model", "-", "-o", "earlier.csv"]
        with subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as job:
            # This is more than a pipe holds, so the command is reading when it returns.
            job.stdin.write(CLEAN.encode() * 100)
            job.send_signal(getattr(signal, name))
            assert job.communicate()[1] == b"error: Interrupted. Nothing was written.\n"
        assert job.returncode == 130

    @pytest.mark.slow
    def test_a_full_disk(self, folder, process):
        import resource

        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(CLEAN) + 500,) * 2)

        arguments = "predict", "model", "new.csv", "--reasons", 4, "-o", "earlier.csv"
        assert_refused(process(*arguments, cwd=folder, preexec_fn=limit), "File too large")
