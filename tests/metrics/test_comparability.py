import json
import re
import shutil
import sys
from types import SimpleNamespace

import pytest
import sacrebleu

from evalkit.api.study import Study
from evalkit.metrics.comparability import is_scoring_model
from evalkit.study.records import Output, Prompt
from tests import tiny_models
from tests.metrics.commands import run_metrics

OPENINGS = [f"The {noun} broke today." for noun in "lamp clock chair window kettle radio".split()]
FLUENT, LOOPING = "We took it to a shop.", "It was so bad. It was so bad."
ENDINGS = ["we took it to the shop", "nobody cared", "it was thrown out", "glass lay all around", "no tea", "silence"]


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def create_study(directory, outputs, configs):
    """`outputs` holds each system's continuations of the first `OPENINGS`."""
    study = Study.open_or_create(directory)
    study.write_prompts(Prompt(id=str(index), sentences=[text]) for index, text in enumerate(OPENINGS))
    stories = [
        Output(id=f"{name}:{index}", system=name, prompt_id=str(index), sentences=[OPENINGS[index], text])
        for name, texts in outputs.items()
        for index, text in enumerate(texts)
    ]
    study.write_outputs(stories, [])
    study.update_settings({"systems": {name: {"source": name} | configs.get(name, {}) for name in outputs}})
    return study


def run_report(command, study):
    return json.loads(command("evalkit", "report", "--study", study.path, "--json").stdout)


@pytest.mark.parametrize("answered_count", [1, 4])
def test_bleu_counts_empty_outputs_as_sacrebleu_does(command, tmp_path, answered_count):
    outputs = {
        "sparse": ENDINGS[:answered_count] + [""] * (6 - answered_count),
        "full": [f"{text} then" for text in ENDINGS],
    }
    rows = [{"context": context, "ending": ending} for context, ending in zip(OPENINGS, ENDINGS, strict=True)]
    references = write_json_lines(tmp_path / "references.jsonl", rows)
    for name, lines in outputs.items():
        (tmp_path / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
    options = ["--kind", "endings", "--references", references]
    sparse, full = run_metrics(command, tmp_path / "sparse.txt", tmp_path / "full.txt", *options)
    for system in (sparse, full):
        for order in (1, 2):
            bleu = sacrebleu.BLEU(max_ngram_order=order, tokenize="none")
            assert system[f"bleu_{order}"] == pytest.approx(bleu.corpus_score(outputs[system["name"]], [ENDINGS]).score)
    assert (sparse["stories"], sparse["missing_outputs"], full["missing_outputs"]) == (
        answered_count,
        6 - answered_count,
        0,
    )
    assert full["mean_length"] == pytest.approx(sparse["mean_length"] + 1)


def test_prompts_without_a_row_are_excluded_for_every_system(command, tmp_path):
    rows = [{"context": context, "ending": ending} for context, ending in zip(OPENINGS, ENDINGS, strict=True)]
    output_rows = rows[:3] + [row | {"ending": "wrong"} for row in rows[3:]]
    files = [
        write_json_lines(tmp_path / "a.jsonl", output_rows[:3]),
        write_json_lines(tmp_path / "b.jsonl", output_rows),
    ]
    references = write_json_lines(tmp_path / "references.jsonl", rows)
    partial, full = run_metrics(command, *files, "--kind", "endings", "--references", references)
    assert partial["bleu_1"] == full["bleu_1"]
    assert (partial["missing_outputs"], full["compared_prompts"]) == (3, 3)
    assert run_metrics(command, files[0], "--kind", "endings", "--references", references)[0]["missing_outputs"] == 3


@pytest.mark.parametrize("missing", ["null", "empty", "echo", "no row"])
def test_missing_outputs_do_not_improve_scores(command, tmp_path, missing):
    rows = [{"prompt": text, "output": FLUENT if index < 4 else LOOPING} for index, text in enumerate(OPENINGS)]
    skipped = [row | {"output": {"null": None, "echo": row["prompt"]}.get(missing, " ")} for row in rows[4:]]
    files = [
        write_json_lines(tmp_path / "partial.jsonl", rows[:4] + skipped * (missing != "no row")),
        write_json_lines(tmp_path / "full.jsonl", rows),
    ]
    partial, full = run_metrics(command, *files)
    for key in ("repeat_4", "distinct_4", "mean_length", "compared_prompts"):
        assert partial[key] == full[key]
    assert (partial["stories"], partial["missing_outputs"], full["stories"], full["missing_outputs"]) == (4, 2, 6, 0)
    assert "partial: 2 outputs missing or empty" in command("evalkit", "metrics", *files).stderr


def test_system_with_only_empty_outputs_has_no_scores(command, tmp_path):
    rows = [{"system": "full", "prompt": text, "output": FLUENT} for text in OPENINGS]
    rows += [{"system": "silent", "prompt": text, "output": None} for text in OPENINGS]
    full, silent = run_metrics(command, write_json_lines(tmp_path / "a.jsonl", rows))
    assert (silent["stories"], silent["missing_outputs"], silent["mean_length"]) == (0, 6, None)
    assert (full["repeat_4"], full["distinct_stories"]) == (0, 6)


def test_unrelated_files_are_scored_unpaired(command, tmp_path):
    for name, openings in {"a": OPENINGS[:3], "b": OPENINGS[2:]}.items():
        (tmp_path / f"{name}.txt").write_text("".join(f"{text} {FLUENT}\n" for text in openings))
    result = json.loads(command("evalkit", "metrics", tmp_path / "a.txt", tmp_path / "b.txt", "--json").stdout)
    assert [(system["distinct_stories"], system["missing_outputs"]) for system in result["systems"]] == [(3, 0), (3, 0)]
    assert "prompts do not match" in result["warnings"][0]


def test_report_compares_systems_on_shared_prompts(command, tmp_path):
    study = create_study(tmp_path / "s", {"partial": [FLUENT] * 4, "full": [FLUENT] * 4 + [LOOPING] * 2}, {})
    report = run_report(command, study)
    assert [(system["repeat_4"], system["missing_outputs"]) for system in report["systems"]] == [(0, 2), (0, 0)]
    assert "partial: 2 outputs missing or empty." in report["warnings"]


@pytest.mark.parametrize(("vocabularies", "comparable"), [("aa", True), ("ab", False), ([None, None], False)])
def test_report_separates_perplexities_by_vocabulary(command, tmp_path, vocabularies, comparable):
    configs = {
        name: {"perplexity": 20.0 + index, "parameters": 10 ** (6 + index), "vocabulary": vocabulary}
        for index, (name, vocabulary) in enumerate(zip("xy", vocabularies, strict=True))
    }
    study = create_study(tmp_path / "s", dict.fromkeys("xy", [FLUENT] * 6), configs)
    assert any("different vocabularies" in text for text in run_report(command, study)["warnings"]) != comparable
    html = (study.path / "report.html").read_text()
    assert ("Perplexity, vocabulary 2" in html) != comparable
    assert bool(re.search("perplexity[^<]* against model size", html, re.IGNORECASE)) == comparable


@pytest.mark.slow
def test_transformer_records_its_tokenizer(tiny, command, tmp_path):
    from transformers import AutoTokenizer

    extended_directory = shutil.copytree(tiny / "base", tmp_path / "other")
    tokenizer = AutoTokenizer.from_pretrained(extended_directory)
    tokenizer.add_tokens(["unusedword"])
    tokenizer.save_pretrained(extended_directory)
    (tmp_path / "a.json").write_text(json.dumps(tiny_models.make_stories(2)))
    base, trained, extended = (
        run_metrics(command, tmp_path / "a.json", "--perplexity", model, "--knowledge", tiny / "facts.tsv")[0]
        for model in (tiny / "base", tiny / "model", extended_directory)
    )
    assert base["perplexity_vocabulary"] == trained["perplexity_vocabulary"] != extended["perplexity_vocabulary"]


def test_report_withholds_a_stored_score_of_the_scoring_model(command, tmp_path):
    configs = {"ours": {"source": "default", "story_score": 3.0}, "base": {"story_score": 1.0}}
    report = run_report(command, create_study(tmp_path / "s", dict.fromkeys(configs, [FLUENT] * 6), configs))
    assert [system["story_score"] for system in report["systems"]] == [None, 1]
    assert any(text.startswith("ours: no story score") for text in report["warnings"])


@pytest.fixture
def length_scorer(monkeypatch):
    """Replaces the story score by the length of the last sentence."""

    def compute_lengths(texts, model):
        return [len(sentences[-1]) for sentences in texts]

    monkeypatch.setitem(sys.modules, "evalkit.domains.models", SimpleNamespace(compute_story_scores=compute_lengths))


@pytest.mark.usefixtures("length_scorer")
def test_only_another_model_may_score_a_models_stories(command, tmp_path):
    outputs = {"ours": [FLUENT] * 4, "base": [FLUENT] * 4 + [LOOPING] * 2}
    study = create_study(tmp_path / "s", outputs, {"ours": {"source": "default"}})
    rows = [{"system": "cntrl", "sentences": [text, FLUENT], "keywords": [[], ["shop"]]} for text in OPENINGS]
    arguments = [study.path / "stories.jsonl", write_json_lines(tmp_path / "generated.jsonl", rows), "--story-score"]
    assert [system["story_score"] for system in run_metrics(command, *arguments)] == [None, len(FLUENT), None]
    assert [system["story_score"] for system in run_metrics(command, *arguments, "--scorer", tmp_path)] == [
        len(FLUENT)
    ] * 3


def test_copy_of_the_scoring_model_is_recognized(tmp_path):
    for name, weights in {"scorer": b"1", "copy": b"1", "other": b"2"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "scorer.safetensors").write_bytes(weights)
    assert is_scoring_model(str(tmp_path / "copy"), str(tmp_path / "scorer"))
    assert not is_scoring_model(str(tmp_path / "other"), str(tmp_path / "scorer"))
