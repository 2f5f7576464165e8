"""`generate_texts`, `load_model` and the `cntrl generate` command."""

import json
import subprocess
import sys

import pytest

import cntrl
from cntrl import PRESETS, InputError, Storyteller, generate_texts, load_model

PROMPTS = ["Nora took the cat to the lake.", "Kevin saw a <b>dog</b>."]


@pytest.mark.slow
def test_api_matches_the_command_and_storyteller(tiny, tmp_path, command):
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    options = ["--prompts", tmp_path / "prompts.txt", "--model", tiny / "model", "--keywords", "2=hot", "--seed", 2]
    expected = list(map(json.loads, command("cntrl", "generate", *options, "--json").stdout.splitlines()))
    streamed = []
    result = generate_texts(PROMPTS, model=tiny / "model", keywords={2: "hot"}, seed=2, on_output=streamed.append)
    assert result.to_dicts() == expected
    assert result.stories == Storyteller(tiny / "model").generate(PROMPTS, {2: "hot"}, seed=2)
    assert tuple(streamed) == result.outputs
    assert list(result.table["text"]) == list(map(str, result.stories))
    assert repr(result) == "<GenerationResult: 2 outputs>"
    assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()


@pytest.mark.slow
def test_progress_is_shown_only_if_verbose(tiny, capsys):
    generate_texts(PROMPTS[0], model=tiny / "model", sentences=2)
    assert tuple(capsys.readouterr()) == ("", "")
    generate_texts(PROMPTS[0], model=tiny / "model", sentences=2, verbose=True)
    stdout, stderr = capsys.readouterr()
    assert not stdout and "Writing" in stderr


@pytest.mark.slow
def test_load_model_applies_preset_and_candidates(tiny):
    decoding = load_model(tiny / "model", preset="paper", candidates=3).pipeline.decoding
    assert decoding.candidates == 3 and decoding.temperature == PRESETS["paper"].temperature


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either `prompts` or `prompts_file`"),
        ({"prompts": "Nora ran.", "prompts_file": "prompts.txt"}, "either `prompts` or `prompts_file`"),
        ({"prompts": "Nora ran.", "preset": "fast"}, "no decoding preset 'fast'"),
        ({"prompts": "Nora ran.", "candidates": 0}, "from 1 to 64, not 0"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        generate_texts(**arguments)


def test_every_exported_name_resolves():
    assert [name for name in cntrl.__all__ if not hasattr(cntrl, name)] == []


@pytest.mark.slow
def test_api_and_single_process_group_do_not_import_torch():
    code = (
        "import sys, cntrl.cli; from cntrl import generate_texts; from cntrl.distributed import ProcessGroup\n"
        "group = ProcessGroup.from_environment()\n"
        "with group.main_process_first(): group.barrier()\n"
        "print(list(group.map_items(abs, [-1, -2])), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[1, 2] False\n"


@pytest.mark.slow
def test_command_prints_the_documented_fields(tiny, command):
    options = ["--model", tiny / "model", "--knowledge", tiny / "facts.tsv", "--keywords", "2=hot, wet", "--json"]
    record = json.loads(command("cntrl", "generate", PROMPTS[0], *options).stdout)
    assert list(record) == ["id", "system", "prompt_id", "sentences", "keywords", "knowledge", "forced_sentences"]
    assert record["keywords"][1] == ["hot", "wet"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "empty"),
        (["Nora ran.", "--keywords", "bottom"], "2=bottom"),
        (["Nora ran.", "--keywords", "1=bottom"], "sentences 2 to 5"),
        (["Nora ran.", "--keywords", "2="], "1 to 5 keywords"),
        (["Nora ran. " * 5], "already has 5 of 5"),
        (["Nora ran" + " and ran" * 200 + "."], "Shorten the context"),
        (["Nora ran.", "--knowledge", "absent.tsv"], "No knowledge base at absent.tsv"),
        (["Nora ran.", "--model", "./no/such/model"], "There is no such directory"),
    ],
)
def test_command_reports_invalid_input(tiny, command, arguments, message):
    options = ["--model", tiny / "model", "--knowledge", tiny / "facts.tsv"]
    assert message in command("cntrl", "generate", *options, *arguments, ok=False).stderr
