"""The tables of reports/stories.md follow from the stored stories and answers."""

import pytest

from recipes.stories.__main__ import print_tables
from recipes.stories.corpus import RESULTS_DIRECTORY, read_test_stories


@pytest.mark.slow
def test_report_has_the_recomputed_tables(shared, capsys):
    print_tables(shared / "data/rocstories/test.csv.gz")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if "---" not in line]
    report = " ".join(RESULTS_DIRECTORY.with_suffix(".md").read_text().split())
    assert len(lines) > 15 and [line for line in lines if line not in report] == []


def test_stored_files_have_no_prompt_or_human_ending(shared):
    stored_text = (RESULTS_DIRECTORY / "continuations.jsonl").read_text()
    stories = read_test_stories(shared / "data/rocstories/test.csv.gz")
    assert not [
        story for story in stories if f'["{story[0]}"' in stored_text or f'"{story[-2]}","{story[-1]}"' in stored_text
    ]
