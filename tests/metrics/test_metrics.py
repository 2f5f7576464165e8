import gzip
import json
import re
import subprocess
import sys

import pytest

from evalkit.domains.stories import StoryDomain
from evalkit.metrics.base import PercentageMetric
from evalkit.metrics.corpus import Corpus
from evalkit.metrics.ngrams import compute_distinct
from evalkit.study.records import Output
from tests import tiny_models
from tests.metrics.commands import run_metrics

RESPELLINGS = {
    "uppercase": str.upper,
    "detokenized": lambda text: re.sub(r" (n't|'s|[.,!?])", r"\1", text.lower()),
    "spaced": lambda text: re.sub(r"([.!?\[\]])", r" \1 ", text).replace("n't", "n’t"),
}


@pytest.fixture(scope="module")
def published_texts(shared):
    """The released MEGATRON-CNTRL stories and the human test stories, as one string per story."""
    directory = shared / "data/rocstories"
    released = json.loads((directory / "megatron_cntrl_124m_outputs.json").read_text())
    return released, gzip.decompress((directory / "delex_test.txt.gz").read_bytes()).decode().splitlines()


def score_lines(command, directory, *line_lists):
    paths = [directory / f"{index}.txt" for index in range(len(line_lists))]
    for path, lines in zip(paths, line_lists, strict=True):
        path.write_text("\n".join(lines))
    return run_metrics(command, *paths)


def test_distinct_is_pooled_without_crossing_texts():
    assert compute_distinct([list("abcde"), list("abcde")]) == 50


def test_repeat_is_a_percentage_of_outputs(command, tmp_path):
    assert score_lines(command, tmp_path, ["a b c d a b c d", "p q r s t"])[0]["repeat_4"] == 50


@pytest.mark.slow
def test_published_figures_are_reproduced(published_texts, tmp_path, command):
    systems = score_lines(command, tmp_path, *published_texts)
    figures = [(round(system["repeat_4"], 2), round(system["distinct_4"], 1)) for system in systems]
    assert figures == [(20.04, 80.1), (7.62, 88.4)]


@pytest.mark.slow
def test_figures_are_independent_of_spelling(published_texts, tmp_path, command):
    def compute_figures(respell):
        released, human = published_texts
        systems = score_lines(command, tmp_path, map(respell, released[:500]), map(respell, human[:500]))
        return [system[key] for system in systems for key in ("repeat_4", "distinct_4")]

    expected = compute_figures(str)
    for name, respell in RESPELLINGS.items():
        assert compute_figures(respell) == pytest.approx(expected, abs=0.05), name


def test_names_do_not_raise_distinct(tmp_path, command):
    assert score_lines(command, tmp_path, ["Kevin ran far away.", "Victor ran far away."])[0]["distinct_4"] == 50


def test_distinct_is_compared_at_equal_sizes(tmp_path, command):
    small, large = score_lines(command, tmp_path, ["a b c d e"] * 2, ["a b c d e"] * 50)
    assert (small["distinct_4"], large["distinct_4"], large["stories"]) == (50, 50, 50)
    assert "distinct:20x2" in large["signature"]


def test_undefined_figures_are_null(tmp_path, command):
    [system] = score_lines(command, tmp_path, ["Hi."])
    assert system["distinct_4"] is system["perplexity"] is system["bleu_1"] is None


def test_files_with_the_same_name_are_separate_systems(tmp_path, command):
    for directory in "ab":
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "out.txt").write_text("It rained all day.\n")
    assert len(run_metrics(command, tmp_path / "a/out.txt", tmp_path / "b/out.txt")) == 2


def test_new_metric_is_scored_and_tested():
    class QuestionRate(PercentageMetric):
        name, label = "question_rate", "Questions"

        def compute_statistics(self, segment):
            return "?" in segment.tokens if segment.tokens else None

    class ExtendedDomain(StoryDomain):
        metrics = tested_metrics = (QuestionRate(),)

    texts = {"asks": ["Why?"] * 6 + ["No."] * 2, "states": ["No."] * 8}
    outputs = [
        Output.from_sentences(system, str(index), ["It rained.", text])
        for system, continuations in texts.items()
        for index, text in enumerate(continuations)
    ]
    corpus = Corpus(ExtendedDomain(), outputs)
    assert [scores.to_dict()["question_rate"] for scores in corpus.score_systems()] == [75, 0]
    [comparison] = corpus.compare_systems(["asks", "unknown", "states"], seed=0)
    assert (comparison.estimate.value, comparison.p_value) == (75, pytest.approx(2 / 2**6))


@pytest.mark.slow
def test_trained_model_has_lower_perplexity_than_its_base(tiny, tmp_path, command):
    (tmp_path / "new.json").write_text(json.dumps(tiny_models.make_stories(8, seed=5)))
    trained, base = (
        run_metrics(command, tmp_path / "new.json", "--perplexity", tiny / name, "--knowledge", tiny / "facts.tsv")[0]
        for name in ("model", "base")
    )
    assert 1 < trained["perplexity"] < base["perplexity"]
    assert "keywords=sampled" in trained["signature"]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["evalkit", "metrics", "s.txt"], ["evalkit", "--help"], ["cntrl", "--help"]])
def test_commands_without_a_model_skip_heavy_imports(tmp_path, arguments):
    (tmp_path / "s.txt").write_text("Kevin ran far away.\n")
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0
    assert not re.search(r"\|\s+(torch|transformers|nltk|pandas)$", process.stderr, re.MULTILINE)
