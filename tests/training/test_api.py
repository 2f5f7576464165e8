import json
import subprocess
import sys

import pytest

from cntrl.api.training import estimate_memory, prepare_data, train_model
from cntrl.common.errors import InputError


@pytest.mark.slow
def test_prepare_data_and_train_model_match_the_commands_and_print_nothing(tiny, tmp_path, command, capsys):
    capsys.readouterr()
    sources = {"knowledge": tiny / "facts.tsv", "encoder": tiny / "encoder"}
    prepared = prepare_data(tiny / "stories.txt", **sources, limit=40, out=str(tmp_path / "<data>"))
    result = train_model(prepared.directory, out=tmp_path / "model", base=tiny / "base", steps=2, validations=2)
    assert capsys.readouterr() == ("", "")

    assert result.history[["part", "step"]].to_numpy().tolist() == [
        [part, step] for part in ("ranker", "generator") for step in (1, 2)
    ]
    assert result.best.set_index("part")["loss"].to_dict() == result.history.groupby("part")["loss"].min().to_dict()
    assert "<td>generator</td>" in result._repr_html_()
    assert "<data>" not in prepared._repr_html_()

    options = ["--knowledge", tiny / "facts.tsv", "--encoder", tiny / "encoder", "--limit", 40, "--json"]
    counts = json.loads(command("cntrl", "prepare", tiny / "stories.txt", *options, "--out", tmp_path / "data").stdout)
    assert counts == prepared.to_dict()
    options = ["--data", tmp_path / "data", "--base", tiny / "base", "--steps", 2, "--validations", 2, "--json"]
    records = json.loads(command("cntrl", "train", *options, "--out", tmp_path / "command").stdout)
    for part, record in result.to_dict().items():
        assert records[part] | {"minutes": 0} == record | {"minutes": 0}


@pytest.mark.slow
def test_train_model_reports_untrained_parts_and_prints_progress_if_verbose(tiny, tmp_path, capsys):
    (tmp_path / "facts.txt").write_text("A dog can bark.\n")
    sources = {"knowledge": [tmp_path / "facts.txt"], "encoder": tiny / "encoder"}
    prepare_data([tiny / "stories.txt"], **sources, limit=20, out=tmp_path / "data")
    result = train_model(tmp_path / "data", out=tmp_path / "model", base=tiny / "base", steps=1, verbose=True)
    assert (result.untrained_parts, list(result.records)) == (("ranker",), ["generator"])
    stdout, stderr = capsys.readouterr()
    assert not stdout
    assert "generator, step 1: loss" in stderr


def test_prepare_data_drops_duplicates_of_validation_examples(tmp_path):
    (tmp_path / "train.tsv").write_text("Hi there.\tHow are you?\n" * 2 + "Hi.\tWho are you?\nHi.\tHello.\n")
    (tmp_path / "valid.tsv").write_text("Hi there.\tHow are you?\nBye.\tGoodbye.\n")
    (tmp_path / "facts.tsv").write_text("IsA\tdog\tpet")
    options = {"kind": "questions", "knowledge": tmp_path / "facts.tsv", "out": tmp_path / "data"}
    counts = prepare_data(tmp_path / "train.tsv", valid=tmp_path / "valid.tsv", **options).counts
    assert (counts["train"], counts["valid"], counts["dropped_as_in_valid"]) == (1, 1, 2)
    with pytest.raises(InputError, match="too few posts with a response that ends in a question mark"):
        prepare_data(tmp_path / "valid.tsv", **options)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (prepare_data, {"sources": []}, "sources is empty"),
        (prepare_data, {"sources": "a.txt", "kind": "poems"}, "--kind must be one of stories, "),
        (prepare_data, {"sources": "a.txt", "limit": 0}, "--limit must be at least 1, but got 0"),
        (prepare_data, {"sources": "a.txt", "vocabulary": 100}, "--vocabulary is for the recurrent presets"),
        (train_model, {"preset": "gpt5"}, "--preset must be one of default, "),
        (train_model, {"planning": "none"}, "--planning must be one of dynamic, static"),
        (train_model, {"zero": 1}, "--zero must be one of 2, 3"),
        (train_model, {"batch_size": 0}, "--batch-size must be at least 1"),
        (train_model, {"minutes": float("nan")}, "--minutes must be at least"),
        (train_model, {"preset": "ccm", "parts": "ranker"}, "ccm has no pretrained base, parts or ZeRO"),
        (estimate_memory, {"preset": "ccm"}, "--preset must be one of"),
        (estimate_memory, {"gpus": 0}, "--gpus must be at least 1"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_output(function, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        function(**arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_preparing_recurrent_data_does_not_import_torch():
    code = "import sys, cntrl.api.training, cntrl.training.recurrent_data; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
