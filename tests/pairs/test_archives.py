"""Outputs and trial votes that a command replaces can be restored."""

import shlex
import sys

import pytest

from evalkit.api.study import Study
from tests.analysis.studies import add_votes

# Every call returns a new text, so equal outputs prove reuse.
SOURCE = """
import itertools
counter = itertools.count()

def write(context, keywords):
    return [f"It was {keywords[0] if keywords else 'hot'} for {next(counter)} days."]

def other(context, keywords):
    return write(context, keywords)
"""
REHEARSE_ARGUMENTS = ["publish-hits", "--sandbox", "--rehearse", "--task", "fluency"]


@pytest.fixture
def run_evalkit(command):
    return lambda *arguments, **options: command("evalkit", *arguments, **options)


@pytest.fixture
def study(tmp_path, monkeypatch, run_evalkit):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "counting", raising=False)
    (tmp_path / "counting.py").write_text(SOURCE)
    run_evalkit("generate-pairs", "--n", 4, "--system", "a=counting:write", "--system", "b=counting:write")
    study = Study(tmp_path / "study")
    study.update_settings({"crowd": {"raters_per_item": 2, "max_rater_share": 0.5}})
    return study


def read_votes(study):
    with study.open_database() as connection:
        return sorted(connection.execute("SELECT key, item, system_a, system_b, answer FROM votes"))


def run_printed_command(run_evalkit, stderr):
    run_evalkit(*shlex.split(stderr.partition("To restore them: evalkit ")[2].splitlines()[0]))


OPTION_CHANGES = [
    (["--n", 2], ["--n", 4]),
    (["--seed", 1], ["--seed", 0]),
    (["--system", "b=counting:other"], ["--system", "b=counting:write"]),
]


@pytest.mark.parametrize("options", [*(options for options, _ in OPTION_CHANGES), ["--system", "b=counting:write"]])
@pytest.mark.slow
def test_printed_command_restores_outputs_and_votes(study, run_evalkit, options):
    run_evalkit(*REHEARSE_ARGUMENTS)
    contents, votes = study.read_contents(), read_votes(study)
    stderr = run_evalkit("generate-pairs", *options).stderr
    replacement = study.read_contents()
    assert len(read_votes(study)) < len(votes) == 8
    run_printed_command(run_evalkit, stderr)
    assert (study.read_contents(), read_votes(study)) == (contents, votes)
    assert "Published 0 new HITs" in run_evalkit(*REHEARSE_ARGUMENTS).stdout
    run_evalkit("restore", "--archive", 2)
    assert study.read_contents() == replacement


@pytest.mark.parametrize(("options", "earlier_options"), OPTION_CHANGES)
@pytest.mark.slow
def test_earlier_options_reuse_the_archived_outputs(study, run_evalkit, options, earlier_options):
    run_evalkit(*REHEARSE_ARGUMENTS)
    outputs, votes = study.read_outputs(), read_votes(study)
    run_evalkit("generate-pairs", *options)
    assert study.read_outputs() != outputs
    assert "reusing" in run_evalkit("generate-pairs", *earlier_options).stderr
    assert study.read_outputs() == outputs
    run_evalkit(*REHEARSE_ARGUMENTS)
    assert read_votes(study) == votes


def test_outputs_of_a_modified_source_are_not_reused(study, run_evalkit, tmp_path):
    outputs = study.read_outputs()
    run_evalkit("generate-pairs", "--seed", 1)
    (tmp_path / "counting.py").write_text(SOURCE.replace("days", "weeks"))
    run_evalkit("generate-pairs", "--seed", 0)
    assert not any(output in outputs for output in study.read_outputs())


@pytest.mark.slow
def test_adding_outputs_creates_no_archive(study, run_evalkit):
    run_evalkit(*REHEARSE_ARGUMENTS)
    run_evalkit("generate-pairs", "--n", 6, "--system", "c=counting:other")
    assert not (study.path / "archive").exists()
    assert len(read_votes(study)) == 8


@pytest.mark.slow
def test_votes_of_another_design_can_be_restored(study, run_evalkit):
    run_evalkit(*REHEARSE_ARGUMENTS)
    votes = read_votes(study)
    stderr = run_evalkit(*REHEARSE_ARGUMENTS, "--design", "adaptive").stderr
    assert not set(votes) & set(read_votes(study))
    run_printed_command(run_evalkit, stderr)
    assert "Published 0 new HITs" in run_evalkit(*REHEARSE_ARGUMENTS).stdout
    assert read_votes(study) == votes


def test_archive_never_replaces_judged_outputs(study, run_evalkit):
    run_evalkit("generate-pairs", "--seed", 1)
    outputs = study.read_outputs()
    add_votes(study, [("fluency", outputs[0].prompt_id, "a", "b", "a", "rater")])
    assert "nothing was restored" in run_evalkit("restore", "--archive", 1, ok=False).stderr
    assert "It has: 1." in run_evalkit("restore", "--archive", 7, ok=False).stderr
    assert study.read_outputs() == outputs


def test_reordering_systems_keeps_the_opening_that_raters_saw(study, run_evalkit):
    outputs, systems = study.read_outputs(), study.read_settings().systems
    add_votes(study, [("fluency", outputs[0].prompt_id, "a", "b", "a", "rater")])
    study.update_settings({"systems": {"a": None}})
    study.update_settings({"systems": {"a": systems["a"].model_dump()}})
    run_evalkit("generate-pairs", "--system", "c=counting:other")
    assert list(study.read_settings().systems) == ["b", "a", "c"]
    assert study.read_outputs()[: len(outputs)] == outputs
