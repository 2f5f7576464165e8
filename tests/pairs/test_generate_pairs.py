import importlib
import json
import sys

import pytest

from cntrl.common.errors import InputError
from evalkit.api.generation import generate_pairs
from evalkit.api.study import Study
from evalkit.design.catalog import ItemCatalog
from evalkit.domains.stories import StoryDomain
from evalkit.study.votes import Origin
from tests import tiny_models
from tests.analysis.studies import add_votes

REFERENCES = tiny_models.make_stories(12, seed=7)
USER_MODULE = """
def write(context, keywords):
    print("log line")
    return [f"It was {keywords[0] if keywords else 'hot'}.", "The end came."]

def raise_error(context, keywords):
    return 1 / 0

def return_string(context, temperature=0.7):
    return [f"{context[0]} It was {temperature} degrees. He smiled \\ud83d."]

def return_dict(context):
    return {"story": "It rained."}

callbacks = []

def run_callbacks(context):
    while callbacks:
        callbacks.pop()()
    return ["It rained."]
"""
HUMAN_SYSTEM = ["--prompts", "references.json", "--system", "human=references"]
TWO_SYSTEMS = [*HUMAN_SYSTEM, "--system", "theirs=theirs.txt"]


@pytest.fixture
def run_generation(tmp_path, command, monkeypatch):
    """Runs `generate-pairs` in a directory that contains references.json, theirs.txt and user.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "user", raising=False)
    (tmp_path / "references.json").write_text(json.dumps(REFERENCES))
    lines = [f"[NEUTRAL] {story[0].split(' ', 1)[1][:-1]} . it rained ." for story in REFERENCES[2:]]
    (tmp_path / "theirs.txt").write_text("\n".join([*reversed(lines), lines[0] + " twice ."]))
    (tmp_path / "user.py").write_text(USER_MODULE)
    return lambda *arguments, **options: command("evalkit", "generate-pairs", *arguments, **options)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "study")


def read_system_outputs(study, name):
    return [output for output in study.read_outputs() if output.system == name]


def count_outputs(study, *names):
    return [len(read_system_outputs(study, name)) for name in names]


def read_text_files(study):
    return {path: path.read_bytes() for path in [*study.path.rglob("*.jsonl"), *study.path.rglob("*.toml")]}


def add_vote(study, origin):
    output = read_system_outputs(study, "human")[0]
    add_votes(study, [("consistency", output.id, "human", "", "consistent", "rater", output.prompt_id)], origin)


def count_votes(study):
    with study.open_database() as connection:
        return connection.execute("SELECT count(*) FROM votes").fetchone()[0]


def test_files_are_aligned_and_dropped_rows_are_reported(run_generation, study):
    stderr = run_generation(*TWO_SYSTEMS).stderr
    assert "Dropped 2 of 12 prompts" in stderr
    assert "1 of 11 repeat an earlier first sentence" in stderr
    assert "theirs: kept 10 stories with an unusual number of sentences" in stderr
    for human, theirs in zip(read_system_outputs(study, "human"), read_system_outputs(study, "theirs"), strict=True):
        assert human.prompt_id == theirs.prompt_id
        assert human.sentences[0][:-1].split()[1:] == theirs.sentences[0].split()[1:-1]


def test_api_returns_warnings_and_prints_nothing(run_generation, study, tmp_path, capsys):
    systems = {"<b>human": "references", "theirs": tmp_path / "theirs.txt"}
    result = generate_pairs("study", prompts="references.json", systems=systems)
    assert capsys.readouterr() == ("", "")
    assert any(warning.startswith("Dropped 2 of 12 prompts") for warning in result.warnings)
    assert result.systems[["name", "stories"]].to_numpy().tolist() == [["<b>human", 10], ["theirs", 10]]
    assert result.study.read_outputs() == study.read_outputs()
    assert "<b>" not in result._repr_html_()
    assert result.to_dict() == json.loads(run_generation("--json").stdout)
    generate_pairs(study, n=4, verbose=True)
    assert "Removing 6 of the study's prompts" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "at least 1"),
        ({"placebo_share": 1.5}, "from 0 to 1"),
        ({"preset": "fast"}, "no such preset"),
        ({"kind": "poems"}, "no such kind"),
        ({"kind": "responses"}, "No bundled system"),
        ({"systems": {"a-ant": "references"}}, "must not contain"),
    ],
)
def test_api_validates_arguments(study, arguments, message):
    with pytest.raises(InputError, match=message):
        generate_pairs(study, **arguments)
    assert not study.path.exists()


@pytest.mark.slow
def test_model_generates_outputs_variants_and_perplexity(run_generation, study, tiny):
    system = f"ours={tiny / 'model'}"
    run_generation("--prompts", "references.json", "--system", system, "--knowledge", tiny / "facts.tsv")
    outputs, settings = {output.id: output for output in study.read_outputs()}, study.read_settings().systems["ours"]
    assert sum(not pair.placebo for pair in study.read_pairs()) == 12 - settings.without_antonym > 0
    assert settings.perplexity > 1
    for pair in study.read_pairs():
        original, variant, index = outputs[pair.original], outputs[pair.variant], pair.sentence - 1
        assert variant.sentences[:index] == original.sentences[:index]
        assert pair.keyword in original.sentences[index].lower()
        assert variant.keywords[index] == [pair.keyword if pair.placebo else pair.antonym]
        assert pair.keyword != pair.antonym


@pytest.mark.slow
def test_default_systems_use_bundled_prompts(run_generation, study, tiny, monkeypatch):
    monkeypatch.setattr(StoryDomain, "default_systems", {"gpt2-zero-shot": str(tiny / "base")})
    run_generation("--n", 2)
    assert [len(output.sentences) for output in read_system_outputs(study, "gpt2-zero-shot")] == [5, 5]
    assert study.read_settings().systems["gpt2-zero-shot"].perplexity is None


def test_function_generates_antonym_variants(run_generation, study):
    result = json.loads(run_generation("--n", 4, "--system", "fn=user:write", "--placebo-share", 1, "--json").stdout)
    assert {(pair.sentence, pair.keyword, pair.antonym) for pair in study.read_pairs()} == {(2, "hot", "cold")}
    keys = ("name", "stories", "keyword_use", "original_gone")
    assert [tuple(system[key] for key in keys) for system in result["systems"]] == [
        ("fn", 4, None, None),
        ("fn-ant", 4, 100, 100),
        ("fn-placebo", 4, 0, 0),
    ]


def test_function_may_return_one_string_and_take_other_options(run_generation, study):
    run_generation("--n", 1, "--system", "fn=user:return_string")
    assert [output.sentences[1:] for output in study.read_outputs()] == [["It was 0.7 degrees.", "He smiled ?."]]


def test_study_outputs_are_a_valid_input_file(run_generation, study, command):
    generated = json.loads(run_generation("--n", 4, "--system", "fn=user:write", "--json").stdout)["systems"]
    rescored = json.loads(command("evalkit", "metrics", study.path / "stories.jsonl", "--json").stdout)["systems"]
    for system in generated:
        del system["without_antonym"]
    assert rescored == generated
    run_generation("--study", "copy", "--system", "fn=study/stories.jsonl")


def test_prompt_with_two_sentences_is_not_split(run_generation, study, tmp_path):
    (tmp_path / "prompts.txt").write_text("It rained.\nWow! Tom won.\nMia ran.\n")
    run_generation("--prompts", "prompts.txt", "--system", "fn=user:write")
    sentences = sorted(prompt.sentences for prompt in study.read_prompts())
    assert sentences == [["It rained."], ["Mia ran."], ["Wow! Tom won."]]


def test_empty_outputs_are_dropped_and_counted(run_generation, study, tmp_path):
    rows = [{"prompt": story[0], "completion": "It rained." * bool(index)} for index, story in enumerate(REFERENCES)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    assert "1 of 12 have no continuation" in run_generation("--system", "x=rows.json").stderr
    assert len(study.read_outputs()) == 11


def test_adding_a_smaller_file_removes_no_output(run_generation, study):
    run_generation(*HUMAN_SYSTEM)
    run_generation("--system", "theirs=theirs.txt")
    assert count_outputs(study, "human", "theirs") == [12, 10]
    run_generation()
    run_generation("--seed", 1)
    run_generation("--system", "fn=user:write")
    assert count_outputs(study, "human", "theirs", "fn") == [12, 10, 12]


@pytest.mark.slow
def test_perplexity_is_recomputed_when_prompts_change(run_generation, study, tiny, tmp_path):
    (tmp_path / "openings.txt").write_text("\n".join(story[0] for story in REFERENCES[:3]))
    (tmp_path / "whole.json").write_text(json.dumps(REFERENCES[:3]))
    run_generation("--prompts", "openings.txt", "--system", f"plain={tiny / 'base'}")
    run_generation("--prompts", "whole.json")
    assert "stories=3" in study.read_settings().systems["plain"].perplexity_signature
    run_generation("--n", 2)
    assert "stories=2" in study.read_settings().systems["plain"].perplexity_signature


def test_rerun_is_idempotent(run_generation, study):
    run_generation(*TWO_SYSTEMS, "--n", 5)
    expected = read_text_files(study)
    run_generation(*TWO_SYSTEMS, "--n", 5)
    run_generation()
    assert read_text_files(study) == expected


@pytest.mark.parametrize("origin", [Origin.HUMAN, Origin.SANDBOX])
def test_systems_and_prompts_can_be_added_after_votes(run_generation, study, origin):
    run_generation(*TWO_SYSTEMS, "--n", 4)
    add_vote(study, origin)
    initial_outputs = study.read_outputs()
    run_generation("--system", "fn=user:write")
    assert count_outputs(study, "fn") == [4]
    run_generation("--n", 7)
    assert count_outputs(study, "human", "theirs", "fn") == [7, 7, 7]
    final_outputs = study.read_outputs()
    assert all(output in final_outputs for output in initial_outputs)
    assert count_votes(study) == 1


def test_growing_a_study_preserves_its_items(run_generation, study):
    def build_items():
        return ItemCatalog.from_study(study).build_group("coherence", "human", "theirs").items

    run_generation(*TWO_SYSTEMS, "--n", 4)
    expected = build_items()
    run_generation("--n", 7)
    run_generation("--system", "fn=user:write", "--n", 10)
    assert build_items()[:4] == expected


def test_judged_outputs_are_never_replaced_or_removed(run_generation, study):
    run_generation(*TWO_SYSTEMS)
    add_vote(study, Origin.HUMAN)
    expected = read_text_files(study)
    assert "another name" in run_generation("--system", "human=theirs.txt", ok=False).stderr
    assert "another name" in run_generation("--seed", 9, ok=False).stderr
    run_generation("--n", 2)
    assert read_text_files(study) == expected


def test_trial_votes_are_archived_with_replaced_outputs(run_generation, study):
    run_generation(*TWO_SYSTEMS)
    add_vote(study, Origin.REHEARSAL)
    result = generate_pairs(study, systems={"human": "user:write"})
    assert read_system_outputs(study, "human")[0].sentences[1] == "It was hot."
    assert count_votes(study) == 0
    assert any("evalkit restore" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--system", "x=absent.txt"], "no file or directory absent.txt"),
        (["--system", "theirs.txt"], "give a name and a source"),
        (["--system", "x=theirs.txt", "--system", "x=references"], "given twice"),
        (["--system", "x=user:absent"], "Cannot import user:absent"),
        (["--system", "x=user:raise_error"], "line 7): ZeroDivisionError"),
        (["--system", "x=user:return_dict"], "Return a list of sentences"),
        (["--system", "x=."], "neither a model nor a file of outputs"),
        (["--prompts", "user.py", "--system", "x=theirs.txt"], "Only 0 of"),
        (["--prompts", "references.json", "--system", "x=theirs.txt", "--n", 11], "Use --n 10"),
        (["--prompts", "absent.txt"], "Cannot read"),
    ],
)
def test_invalid_input_leaves_the_study_unchanged(run_generation, study, arguments, message):
    assert message in run_generation(*arguments, ok=False).stderr
    assert not study.path.exists()
    run_generation(*TWO_SYSTEMS)
    expected = read_text_files(study)
    run_generation(*arguments, ok=False)
    assert read_text_files(study) == expected


def test_comments_in_settings_are_preserved(run_generation, study):
    run_generation(*TWO_SYSTEMS)
    with (study.path / "study.toml").open("a") as stream:
        stream.write("\n[crowd]\nraters_per_item = 3  # a pilot\n")
    run_generation("--system", "my model v1.2=user:write")
    assert "# a pilot" in (study.path / "study.toml").read_text()
    assert list(study.read_settings().systems) == ["human", "theirs", "my model v1.2"]


@pytest.mark.slow
def test_released_stories_align_with_the_test_split(run_generation, shared):
    directory = shared / "data/rocstories"
    system = f"released={directory / 'megatron_cntrl_124m_outputs.json'}"
    stdout = run_generation("--prompts", directory / "test.csv.gz", "--system", system, "--n", 3400, "--json").stdout
    assert json.loads(stdout)["prompts"] == 3400


def run_concurrently(run_generation, study, inner_arguments, **options):
    """Add the system `slow`, during whose generation `generate_pairs(study, **inner_arguments)` runs to completion."""
    run_generation(*HUMAN_SYSTEM, "--n", 4)
    sys.path.insert(0, str(study.path.parent))
    importlib.import_module("user").callbacks.append(lambda: generate_pairs(study, **inner_arguments))
    return run_generation("--system", "slow=user:run_callbacks", **options)


def test_concurrent_runs_can_add_different_systems(run_generation, study):
    run_concurrently(run_generation, study, {"systems": {"quick": "user:write"}})
    assert set(study.read_settings().systems) == {"human", "quick", "slow"}
    assert count_outputs(study, "human", "quick", "quick-ant", "slow") == [4] * 4
    assert sum(not pair.placebo for pair in study.read_pairs()) == 4


@pytest.mark.parametrize("inner_arguments", [{"systems": {"slow": "user:write"}}, {"n": 6}])
def test_conflicting_run_keeps_the_result_that_finished_first(run_generation, study, inner_arguments):
    assert "Another command has changed" in run_concurrently(run_generation, study, inner_arguments, ok=False).stderr
    assert all("It rained." not in output.sentences for output in read_system_outputs(study, "slow"))
