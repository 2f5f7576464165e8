"""The example notebook and the tutorial's Python code run as written."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT_DIRECTORY = Path(__file__).parents[2]


@pytest.mark.slow
def test_notebook_shows_a_table_a_plot_and_a_report(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(ROOT_DIRECTORY / "examples" / "quickstart.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("import sys; assert 'torch' not in sys.modules"))
    nbclient.execute(notebook, cwd=ROOT_DIRECTORY / "examples")

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    _, table, plot, *_, summary = [output["data"] for output in outputs if "data" in output]
    assert "p_adjusted" in table["text/html"]
    assert "distilled" in plot["image/svg+xml"]
    assert "simulated" in summary["text/html"].lower()
    [report_path] = tmp_path.glob("evalkit-example-*/report.html")
    assert "baseline" in report_path.read_text()
    [printed] = [output["text"] for output in outputs if output["output_type"] == "stream"]
    assert printed.startswith(str(report_path))


@pytest.mark.slow
def test_tutorial_python_code_runs(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT_DIRECTORY / "examples")
    monkeypatch.chdir(tmp_path)
    tutorial = (ROOT_DIRECTORY / "docs" / "tutorial.md").read_text()
    namespace = {}
    for code in re.findall(r"```python\n(.*?)```", tutorial, flags=re.DOTALL):
        exec(code, namespace)
    assert namespace["analysis"].comparisons["votes"].tolist() == [60]
    assert (tmp_path / "effects.svg").is_file()
