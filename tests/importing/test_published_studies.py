"""Every figure in judgments/expected.json for the MTurk files and OpenMEVA, through the command line."""

import json
from itertools import combinations

import pandas as pd
import pytest

pytestmark = pytest.mark.slow

REPORT_KEYS = {"no_majority": "undecided", "strict_majority": "majority", "alpha_nominal": "krippendorff_alpha"}


@pytest.fixture
def judgments(shared):
    return shared / "judgments"


@pytest.fixture
def expected(judgments):
    return json.loads((judgments / "expected.json").read_text())


def assert_figures(actual, expected, labels=None):
    """`labels` maps each answer in the file to the stored answer. Counts of zero may be omitted on either side."""
    for key, value in expected.items():
        actual_value = actual[REPORT_KEYS.get(key, key)]
        if key in ("vote_counts", "strict_majority"):
            value = {(labels or {}).get(label, label): count for label, count in value.items() if count}
            actual_value = {label: count for label, count in actual_value.items() if count}
        tolerance = {"rel": 1e-5, "abs": 0} if key == "sign_test_p" else {"abs": 1e-6}
        assert actual_value == pytest.approx(value, **tolerance), key


def assert_file(summary, expected):
    skipped_keys = ("questions", "published", "vote_wins_losses", "rows_per_file", "rows_without_one_choice")
    assert_figures(summary, {key: value for key, value in expected.items() if key not in skipped_keys})


def assert_pairs(report, task, expected):
    actual = {
        f"{entry['system_a']} vs {entry['system_b']}": entry for entry in report["comparisons"] if entry["task"] == task
    }
    assert actual.keys() == expected.keys()
    for pair, entry in actual.items():
        assert_figures(entry, expected[pair])
        assert {"win": entry["wins"], "lose": entry["losses"], "tie": entry["ties"]} == expected[pair][
            "strict_majority"
        ]
        assert entry["ci_low"] <= entry["effect"] <= entry["ci_high"]


def get_task(report, name):
    return next(task for task in report["tasks"] if task["task"] == name)


def test_dexperts_figures_match(create_study, judgments, expected):
    name, study = "mturk/dexperts_Batch_4318682_4462264.csv", create_study()
    for column in expected[name]["questions"]:
        pairwise_options = [
            "--a",
            "a",
            "--b",
            "b",
            "--tie",
            "c",
            "--system-a",
            "Input.sourcea",
            "--system-b",
            "Input.sourceb",
        ]
        assert_file(study.import_files(judgments / name, "--answer", column, *pairwise_options), expected[name])
    report = study.analyze_votes()
    for column, figures in expected[name]["questions"].items():
        task = column.removeprefix("Answer.")
        assert_figures(get_task(report, task), figures["as_answered"], {"c": "tie"})
        assert_pairs(report, task, figures["by_pair"])
    assert {entry["test"] for entry in report["comparisons"]} == {"items only (no rater ids)"}


@pytest.mark.parametrize("lab", [1, 2])
def test_rotowire_figures_match(create_study, command, judgments, expected, lab):
    name, study = f"mturk/rotowire_lab{lab}/*.csv", create_study()
    files, figures = sorted(judgments.glob(name)), expected[name]
    pairwise_options = ["--a", "A", "--b", "B", "--system-a", "Input.system1", "--system-b", "Input.system2"]
    summary, report = (
        study.import_files(*files, "--answer", "Answer.best_coh", *pairwise_options),
        study.analyze_votes(),
    )
    assert_file(summary, figures)
    assert summary["rows_per_file"] == {str(file): figures["rows_per_file"][file.name] for file in files}
    question, task = figures["questions"]["Answer.best_coh"], get_task(report, "best_coh")
    assert_figures(task, question["as_answered"], {"A": "a", "B": "b"})
    assert_pairs(report, "best_coh", question["by_pair"])

    published, ranks = figures["published"], {rank["system"]: rank for rank in report["rankings"]}
    records = {system: [rank["votes_won"], rank["votes_lost"]] for system, rank in ranks.items()}
    assert records == figures["vote_wins_losses"] == published["vote_wins_losses"]
    assert {system: round(rank["best_worst_score"], 2) for system, rank in ranks.items()} == published[
        "best_worst_scale"
    ]
    assert round(task["krippendorff_alpha"], 2) == published["inter_rater_agreement"]
    assert len(report["raters"]) == published["raters"]
    command("evalkit", "report", "--study", study.path)
    assert not any("AZZ" in file.read_text() for file in study.path.glob("report.*"))


@pytest.mark.parametrize("name", ["mturk/strap_Batch_4025880.csv", "mturk/cast_taskanswers.csv"])
def test_categorical_figures_match(create_study, judgments, expected, tmp_path, name):
    study, ((column, figures),) = create_study(), expected[name]["questions"].items()
    options = ["--answer", column, *(f"--choice={entry}" for entry in figures["vote_counts"])]
    summary = create_study().import_files(judgments / name, *options)
    assert_file(summary, expected[name])
    assert sum(summary["unanswered"].values()) == expected[name].get("rows_without_one_choice", 0)
    assert summary["excluded"] == ({"marked for rejection": 40} if "cast" in name else {})
    # The expected figures count the rows that are marked for rejection.
    (tmp_path / "unmarked.csv").write_bytes((judgments / name).read_bytes().replace(b"Reject,", b"Note,", 1))
    study.import_files(tmp_path / "unmarked.csv", *options)
    assert_figures(study.analyze_votes()["tasks"][0], figures)


def test_multi_item_row_figures_match(create_study, judgments, expected):
    name, study = "mturk/manplts_roc.csv", create_study()
    mapping = 'each = [1, 2, 3, 4, 5]\nanswer = "Answer.text{n}"\nscale = "0..5"\nitem = "Input.text1"'
    assert_file(study.import_files(judgments / name, mapping=mapping), expected[name])
    assert_figures(study.analyze_votes()["tasks"][0], expected[name]["questions"]["Answer.text1..5"])


def test_multiple_tie_value_figures_match(create_study, judgments, expected):
    name, study = "mturk/turkingbench_abductive_pairwise.csv", create_study()
    common_arguments = [judgments / name, "--answer", "s1_response"]
    common_arguments += [f"--item={column}" for column in ("obs1", "obs2", "hyp1", "hyp2", "model1", "model2")]
    assert_file(
        study.import_files(*common_arguments, "--a", 1, "--b", 2, "--tie", "both", "--tie", "neither"), expected[name]
    )
    study.import_files(
        *common_arguments, "--task", "as_answered", *(f"--choice={entry}" for entry in ("1", "2", "both", "neither"))
    )
    report, figures = study.analyze_votes(), expected[name]["questions"]["Answer.s1_response"]
    assert_pairs(report, "s1_response", figures["by_pair"])
    assert_figures(get_task(report, "as_answered"), figures["as_answered"])


def test_radio_button_column_figures_match(create_study, judgments, expected):
    name, study = "mturk/turkingbench_story_relations.csv", create_study()
    questions = {key.removesuffix("-1..5"): figures for key, figures in expected[name]["questions"].items()}
    mapping = f"""
        each = [1, 2, 3, 4, 5]
        answer = {[f"Answer.{task}-{{n}}.*" for task in questions]}
        a = 1
        b = 2
        item = "story"
        system_a = {{ column = "h_first", names = {{ 1 = "h", 0 = "other" }} }}
        system_b = {{ column = "h_first", names = {{ 1 = "other", 0 = "h" }} }}
    """
    summary, report = study.import_files(judgments / name, mapping=mapping), study.analyze_votes()
    assert_file(summary, expected[name])
    for task, figures in questions.items():
        assert_figures(
            get_task(report, task) | {"unanswered": summary["unanswered"][task]}, figures, {"1": "a", "2": "b"}
        )


@pytest.mark.parametrize("name", ["stories/openmeva_mans_roc.json", "stories/openmeva_mans_wp_scores.csv"])
def test_openmeva_figures_match(create_study, judgments, expected, tmp_path, name):
    study, figures = create_study(), expected[name]
    mapping = 'task = "score"\nscale = "1..5"\nitem = "prompt_id"\n'
    if name.endswith(".json"):
        mapping += 'nested = "{prompt_id}.gen.{system}.score.{slot}"\nanswer = "value"'
        prompts = json.loads((judgments / name).read_text()).items()
        scores = pd.DataFrame(
            (key, system, slot, score)
            for key, prompt in prompts
            for system, story in prompt["gen"].items()
            for slot, score in enumerate(story["score"])
        )
    else:
        mapping += 'answer = "score"'
        scores = pd.read_csv(judgments / name).set_axis(range(4), axis=1)
    summary = study.import_files(judgments / name, mapping=mapping)
    assert (summary["hits"], summary["raters"]) == (figures["prompts"], figures["raters"])

    # Nobody cast the pairwise votes: expected.json derives them from the scores in the same slot.
    score_matrix = scores.pivot(index=[0, 2], columns=1, values=3)
    derived = pd.concat(
        (score_matrix[a] - score_matrix[b]).clip(-1, 1).rename("derived").to_frame().assign(system_a=a, system_b=b)
        for a, b in combinations(score_matrix, 2)
    )
    derived.rename_axis(["item", "slot"]).to_csv(tmp_path / "derived.csv")
    study.import_files(tmp_path / "derived.csv", "--answer", "derived", "--a", 1, "--b", -1, "--tie", 0)

    report = study.analyze_votes()
    assert_figures(get_task(report, "score"), figures["ratings"])
    assert {entry["system"]: entry["mean"]["estimate"] for entry in report["ratings"]} == pytest.approx(
        figures["mean_by_system"]
    )
    assert {entry["shared_prompts"] for entry in report["rating_differences"]} == {200}
    assert_pairs(report, "derived", figures["derived_by_pair"])
