import json
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evalkit.api.importing import import_votes
from evalkit.stats import correlation
from tests.analysis.studies import add_votes, create_story_study, simulate_paper_votes

SCIPY_FUNCTIONS = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}
OPENMEVA_MAPPING = """
nested = "{prompt_id}.gen.{system}.score.{slot}"
answer = "value"
scale = "1..5"
item = "prompt_id"
text = "text"
context = "prompt"
"""


@pytest.fixture(autouse=True)
def _reduce_resample_count(monkeypatch):
    monkeypatch.setattr(correlation, "RESAMPLE_COUNT", 20)


@pytest.fixture(scope="module")
def imported_study(tmp_path_factory):
    return tmp_path_factory.mktemp("imported") / "study"


@pytest.fixture
def run_correlate(command, imported_study):
    def run_command(*options, study=imported_study, ok=True):
        process = command("evalkit", "correlate", "--study", study, "--json", *options, ok=ok)
        return json.loads(process.stdout) if ok else process.stderr

    return run_command


@pytest.fixture(scope="module")
def rated_stories(imported_study):
    """Imports stories in OpenMEVA's layout, with higher scores for longer ones. Returns a row for each story."""
    rng, prompts, rows = np.random.default_rng(0), {}, []
    for prompt in range(25):
        prompts[prompt] = {"prompt": "it rained .", "gen": {}}
        for system_index, system in enumerate(("x", "y", "z")):
            word_count = int(rng.integers(3, 12)) + 3 * system_index
            scores = np.clip(rng.normal(word_count / 4, 1, 3).round(), 1, 5).astype(int).tolist()
            prompts[prompt]["gen"][system] = {"text": "so " * word_count + ".", "score": scores}
            rows.append({"system": system, "item": prompt, "words": word_count, "vote": np.mean(scores)})
    votes_path, mapping_path = imported_study.with_name("rated.json"), imported_study.with_name("mapping.toml")
    votes_path.write_text(json.dumps(prompts))
    mapping_path.write_text(OPENMEVA_MAPPING)
    import_votes(imported_study, votes_path, mapping=mapping_path)
    return pd.DataFrame(rows)


def assert_matches_scipy(results, metric, votes):
    for name, function in SCIPY_FUNCTIONS.items():
        assert results[name]["estimate"] == pytest.approx(function(metric, votes).statistic)
        assert results[name]["ci_low"] <= results[name]["estimate"] <= results[name]["ci_high"]


def test_length_correlations_of_imported_texts_match_scipy(run_correlate, rated_stories):
    (result,) = run_correlate("--metric", "length")["correlations"]
    assert (result["items"], result["prompts"]) == (75, 25)
    assert_matches_scipy(result, rated_stories["words"], rated_stories["vote"])
    within_system = [
        stats.pearsonr(rows["words"], rows["vote"]).statistic for _, rows in rated_stories.groupby("system")
    ]
    assert result["within_systems"]["estimate"] == pytest.approx(np.mean(within_system))


def test_scores_from_a_file_set_the_items_for_every_metric(run_correlate, rated_stories, tmp_path):
    subset = rated_stories[rated_stories["item"] < 12].assign(custom=lambda rows: np.sqrt(rows["words"]), remark="fine")
    subset.assign(system_code=subset["system"].map(ord)).drop(columns=["vote", "words"]).to_csv(
        tmp_path / "s.csv", sep=";", decimal=",", index=False
    )
    results = run_correlate("--scores", tmp_path / "s.csv", "--metric", "length")
    custom, system_code, length = results["correlations"]
    assert_matches_scipy(custom, subset["custom"], subset["vote"])
    assert_matches_scipy(length, subset["words"], subset["vote"])
    assert system_code["pearson"]["estimate"] > 0.3
    assert system_code["within_systems"] is None
    assert results["warnings"] == ["value: 39 of 75 items lack a score and are left out."]


def test_models_get_each_story_with_its_prompt_first(run_correlate, rated_stories, monkeypatch):
    def count_words(texts, model):
        assert {sentences[0] for sentences in texts} == {"it rained ."}
        return [sentences[1].count("so") for sentences in texts]

    models = SimpleNamespace(
        compute_story_scores=count_words,
        compute_log_perplexities=lambda texts, model: [-count for count in count_words(texts, model)],
    )
    monkeypatch.setitem(sys.modules, "evalkit.domains.models", models)
    score, perplexity = run_correlate("--metric", "story-score", "--metric", "perplexity")["correlations"]
    assert_matches_scipy(score, rated_stories["words"], rated_stories["vote"])
    assert_matches_scipy(perplexity, -rated_stories["words"], rated_stories["vote"])


def test_scores_match_the_outputs_of_a_study_by_id(run_correlate, tmp_path):
    study = create_story_study(tmp_path / "study")
    add_votes(study, rows := simulate_paper_votes(study))
    custom = pd.Series({story.id: float(len(story.sentences[1])) for story in study.read_outputs()}, name="custom")
    custom.rename_axis("story_id").to_csv(tmp_path / "s.csv")
    results = {
        entry["task"]: entry
        for entry in run_correlate("--scores", tmp_path / "s.csv", study=study.path)["correlations"]
    }
    votes = pd.DataFrame(rows, columns=["task", "item", "a", "b", "answer", "rater", "prompt"])

    shares = (votes["answer"] == "consistent")[votes["task"] == "consistency"].groupby(votes["item"]).mean()
    assert_matches_scipy(results["consistency"], custom[shares.index], shares)
    assert results["controllability"]["items"] == 20

    for_ours = votes["answer"].map({"a": 1, "tie": 0, "b": -1}) * np.where(votes["a"] == "ours", 1, -1)
    means = for_ours[votes["task"] == "fluency"].groupby(votes["item"]).mean()
    differences = np.array([custom[f"ours/{prompt[1:]}"] - custom[f"base/{prompt[1:]}"] for prompt in means.index])
    assert_matches_scipy(results["fluency"], np.r_[differences, -differences], np.r_[means, -means])
    assert results["fluency"]["within_systems"]["estimate"] == pytest.approx(
        stats.pearsonr(differences, means).statistic
    )


def test_copies_of_a_prompt_do_not_narrow_the_interval(monkeypatch):
    monkeypatch.setattr(correlation, "RESAMPLE_COUNT", 200)
    rng = np.random.default_rng(0)
    metric, noise = rng.normal(size=(2, 60))
    prompts = np.tile(np.arange(60), 10)
    results = correlation.compute_correlations(
        metric[prompts], (metric + noise)[prompts], prompts * 0, prompts, rng, is_paired=False
    )
    assert results["pearson"][1:] == pytest.approx(
        tuple(stats.pearsonr(metric, metric + noise).confidence_interval()), abs=0.06
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("system,score\nx,1", "needs a column that names each output"),
        ("item,score\n1,1", "names none of the study's outputs"),
        ("system,item,score\nx,1,1\nX,1,2", "line 3 scores an output a second time"),
        ("system,item,score\nx,1,1\nx,2,2\nx,3,high", "line 4: write `high`"),
        ("system;item;score\nx;1;900\nx;2;1,200", "line 3: write `1,200`"),
        ("system,item,score\nx,1,high", "no numeric column"),
    ],
)
def test_an_invalid_score_table_is_rejected_with_its_cause(run_correlate, rated_stories, tmp_path, content, message):
    (tmp_path / "s.csv").write_text(content)
    assert message in run_correlate("--scores", tmp_path / "s.csv", ok=False)


def test_an_unknown_task_is_rejected_with_the_valid_names(run_correlate, rated_stories):
    assert "votes for `plot`. Choose from: value." in run_correlate("--task", "plot", ok=False)
