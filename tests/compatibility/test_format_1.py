"""Studies, server data, prepared data and models written by 4c0478f open with the same results."""

import json
import sqlite3
import time
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from evalkit.collection.runner import CollectionRunner
from evalkit.server.app import serve_in_background
from evalkit.server.context import AppContext
from tests.collection.conftest import KEYS, RatingServer
from tests.collection.raters import ScriptedRater

REHEARSED_STUDIES = ["rehearsed", "questions", "endings"]


def assert_contains(actual, expected, path="$"):
    """Later releases may add keys to a JSON object and reword warnings, but every other value must be equal."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key}"
            if key != "warnings":
                assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == (pytest.approx(expected, rel=1e-6, abs=1e-9) if isinstance(expected, float) else expected), (
            path
        )


def read_hit_keys(study_name):
    with closing(sqlite3.connect(f"{study_name}/study.sqlite")) as connection:
        return sorted(key for (key,) in connection.execute("SELECT key FROM published"))


@pytest.fixture
def run_json(command):
    return lambda *arguments: json.loads(command(*arguments, "--json").stdout)


@pytest.fixture
def server(expected):
    """The stored server, with its clock at the time when it was written."""
    server = RatingServer(Path("server"))
    server.advance_clock(expected["server"]["time"] - time.time())
    with closing(server.store), serve_in_background(AppContext(server.store, KEYS)) as background:
        server.url = background.url
        yield server


@pytest.mark.parametrize("study_name", ["live", "imported", *REHEARSED_STUDIES])
def test_report_is_unchanged(run_json, expected, study_name):
    assert_contains(run_json("evalkit", "report", "--study", study_name), expected["reports"][study_name])


@pytest.mark.parametrize("study_name", REHEARSED_STUDIES)
def test_rehearsal_keeps_its_hit_keys(command, expected, study_name):
    output = command("evalkit", "publish-hits", "--study", study_name, "--sandbox", "--rehearse").stdout
    assert "Published 0 new HITs" in output
    assert read_hit_keys(study_name) == expected["hit_keys"][study_name]


def test_live_study_resumes_with_the_same_hits(command, run_json, expected, server, monkeypatch):
    monkeypatch.setattr(CollectionRunner, "watch_collection", lambda self, state: state)
    target = ["--study", "live", "--server", server.url]
    for options in expected["server"]["publish_options"]:
        assert "Published 0 new HITs" in command("evalkit", "publish-hits", *target, *options.split()).stdout
    assert {hit["HITId"]: hit["RequesterAnnotation"] for hit in server.list_hits()} == expected["server"]["hits"]
    assert read_hit_keys("live") == expected["hit_keys"]["live"]
    status = run_json("evalkit", "status", *target)
    assert_contains(status, expected["server"]["status"] | {"server": server.url})

    ScriptedRater(server, expected["server"]["link_path"] + "?task=coherence").start_session().finish_session()
    vote_counts = {panel["task"]: panel["votes"] for panel in run_json("evalkit", "status", *target)["panels"]}
    assert vote_counts["coherence"] == 12


def test_importing_the_same_files_adds_no_votes(run_json, expected):
    for command_line in expected["imports"]:
        assert run_json(*command_line.split())["added"] == 0
    report = run_json("evalkit", "report", "--study", "imported")
    assert_contains(report["tasks"], expected["reports"]["imported"]["tasks"])


@pytest.mark.parametrize("preset", ["htd", "ccm", "ie-ca", "plan-and-write"])
def test_recurrent_model_generates_the_same_output(run_json, expected, preset):
    case = expected["generate"][preset]
    assert_contains(run_json("cntrl", "generate", case["context"], "--model", f"models/{preset}"), case["output"])


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_transformer_model_has_the_same_perplexity(command, expected, preset):
    options = ["--n", 6, "--prompts", "inputs/stories.txt", "--system", f"ours=models/{preset}"]
    command("evalkit", "generate-pairs", "--study", "new", *options)
    perplexity = tomllib.loads(Path("new/study.toml").read_text())["systems"]["ours"]["perplexity"]
    # The expected value is from float32; processors with bfloat16 use that instead.
    assert perplexity == pytest.approx(expected["perplexity"][preset], rel=0.05)


@pytest.mark.parametrize(
    "options",
    [
        "--data data/stories --base base --lora-rank 4 --part generator",
        "--data data/questions --preset ccm --width 12",
    ],
)
def test_prepared_data_trains_a_model(run_json, options):
    results = run_json("cntrl", "train", "--out", "new", "--steps", 2, "--validations", 1, *options.split())
    assert all(result["best"] for result in results.values())
    assert Path("new/model.json").is_file()
