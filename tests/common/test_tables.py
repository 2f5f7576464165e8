"""The shared reader of delimited text, checked against files that `csv.writer` wrote."""

import csv
import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntrl.common.delimited import DELIMITERS, parse_rows_leniently
from cntrl.common.tables import TableRequest, read_table

CELLS = st.text('ab ,;\t|"\né', max_size=8).map(lambda text: f"x{text}x") | st.sampled_from(['"a" b', '"', 'a "b"'])
ROWS = st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1, max_size=5)


def format_rows(rows, delimiter):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return stream.getvalue()


@given(ROWS, st.sampled_from(DELIMITERS), st.sampled_from(["", "A title, in full\n\n"]))
def test_read_table_inverts_csv_writer(tmp_path_factory, rows, delimiter, title):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_text(title + format_rows([["item", "text"], *rows], delimiter), encoding="utf-8")
    assert read_table(path, TableRequest({"item", "text"})).cells.to_numpy().tolist() == rows


@given(ROWS)
def test_lenient_parser_inverts_csv_writer(rows):
    lines = list(enumerate(format_rows(rows, "\t").splitlines(), 1))
    assert [cells for _, cells in parse_rows_leniently(lines, "\t")] == rows


@pytest.mark.parametrize("line", ['"Stop," he said.\tWhy?', '"Unclosed\tquote', 'A 5" nail\t"Yes" or "no"'])
def test_lenient_parser_keeps_literal_quotes(line):
    assert list(parse_rows_leniently([(1, line), (2, "a\tb")], "\t")) == [(1, line.split("\t")), (2, ["a", "b"])]


def test_lenient_parser_mixes_literal_and_quoted_cells():
    lines = [(1, '"Stop," he said.\t"No'), (2, 'idea."'), (3, "a\tb")]
    assert list(parse_rows_leniently(lines, "\t")) == [(1, ['"Stop," he said.', "No\nidea."]), (3, ["a", "b"])]


def test_rows_are_indexed_by_first_line(tmp_path):
    (tmp_path / "a.csv").write_text('Title\nitem,text\n1,"two\nlines"\n\n2,b\n')
    assert read_table(tmp_path / "a.csv", TableRequest({"item"})).cells.index.tolist() == [3, 6]


@pytest.mark.slow
def test_text_readers_do_not_import_pandas_or_torch():
    script = "import sys, cntrl.text.pair_files, cntrl.knowledge.triples; print({'pandas', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
