"""Studies whose systems are recurrent models."""

import json
import math
import re

import pytest

from cntrl.common.kinds import Kind
from cntrl.recurrent.writer import Writer
from evalkit.api.study import Study
from evalkit.collection.rendering import build_attention_checks, render_page
from evalkit.design.catalog import ItemCatalog
from recipes.talk.families import Family
from recipes.talk.tables import format_section
from tests.recurrent.conftest import PAIRS, STORIES

pytestmark = pytest.mark.slow


def format_system_options(**sources):
    return [f"--system={name}={source}" for name, source in sources.items()]


def rehearse_and_report(command, study):
    study.update_settings({"crowd": {"items": 2, "raters_per_item": 1, "max_rater_share": 1}})
    command("evalkit", "publish-hits", "--study", study.path, "--sandbox", "--rehearse")
    return json.loads(command("evalkit", "report", "--study", study.path, "--json").stdout)


def test_question_study_with_models_a_file_and_a_function(command, recurrent_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "constant.txt").write_text("Really? Why <b>?\n" * (len(PAIRS) + 1))
    (tmp_path / "echo_system.py").write_text("def repeat_post(context, keywords):\n    return context[0]\n")
    htd_directory, pairs_path = recurrent_directory / "htd", recurrent_directory / "pairs.tsv"
    system_options = format_system_options(
        htd=htd_directory, ccm=recurrent_directory / "ccm", constant="constant.txt", echo="echo_system:repeat_post"
    )
    command("evalkit", "generate-pairs", "--prompts", pairs_path, *system_options, "--system=references")
    study = Study(tmp_path / "study")
    assert "conversations" in study.read_settings().crowd.consent

    [group] = ItemCatalog.from_study(study).select_groups(["informativeness"], ["htd:constant"])
    page = render_page(group.task, group.items[0].texts)
    assert page.count("is at the") == 1
    assert "Really? Why &lt;b&gt;?" in page
    assert "Response B" in page
    assert not any(word in page for word in ("htd", "constant", "Story"))
    assert all(">Post</h2>" in check.question for check in build_attention_checks(study.domain, group))

    report = rehearse_and_report(command, study)
    assert {row["task"] for row in report["comparisons"]} == {"appropriateness", "richness", "willingness"}
    scores = {system["name"]: system for system in report["systems"]}
    assert [scores[name]["topical_ratio"] for name in ("references", "constant", "echo")] == [100, 0, 0]
    assert (scores["ccm"]["entity_score"], scores["ccm"]["bleu_2"]) == (1, pytest.approx(100))
    assert scores["references"]["bleu_1"] is None
    assert (scores["constant"]["stories"], scores["constant"]["mean_length"]) == (24, 7)
    total_nll, word_count = map(sum, zip(*Writer(htd_directory).compute_losses(PAIRS), strict=True))
    assert word_count == 6 * len(PAIRS)
    assert scores["htd"]["perplexity"] == pytest.approx(math.exp(total_nll / word_count))
    verdicts = {(row["task"], row["system_a"], row["system_b"]): row["verdict"] for row in report["metric_differences"]}
    assert verdicts["topical_ratio", "ccm", "constant"] == "a"
    assert verdicts["topical_ratio", "constant", "echo"] == "inconclusive"

    (tmp_path / "chinese.tsv").write_text("你好吗？\t很好。", encoding="utf-8")
    result = command("evalkit", "metrics", "chinese.tsv", "--kind", "responses", "--lexicon", htd_directory, ok=False)
    assert "most posts" in result.stderr

    arguments = ["study/stories.jsonl", "--references", pairs_path, "--lexicon", htd_directory, "--json"]
    for system in json.loads(command("evalkit", "metrics", *arguments).stdout)["systems"][:4]:
        for metric_name in ("distinct_2", "bleu_2", "topical_ratio", "entity_score"):
            assert system[metric_name] == scores[system["name"]][metric_name]


def test_ending_study_with_models_and_a_file(command, recurrent_directory, tmp_path):
    records = [{"context": " ".join(story[:4]).lower(), "ending": "It ate. It slept."} for story in STORIES]
    (tmp_path / "baseline.json").write_text(json.dumps(records))
    system_options = format_system_options(
        planner=recurrent_directory / "plan-and-write",
        ie=recurrent_directory / "ie",
        baseline=tmp_path / "baseline.json",
    )
    study = Study(tmp_path / "study")
    pairs_command = ["evalkit", "generate-pairs", "--study", study.path]
    command(*pairs_command, "--prompts", recurrent_directory / "stories.txt", *system_options)
    item = ItemCatalog.from_study(study).select_groups(["logicality"])[2].items[0]
    assert (item.texts["given"][0].count("."), item.texts["first"]) == (4, ["It ate. It slept."])

    report = rehearse_and_report(command, study)
    assert {row["task"] for row in report["ratings"]} == {"grammar", "logicality"}
    assert all(0 <= row["mean"]["estimate"] <= 2 for row in report["ratings"])
    assert {row["task"] for row in report["metric_differences"]} == {"bleu_1", "bleu_2"}  # an upper bound is not tested
    assert "| at most " in (study.path / "report.md").read_text(encoding="utf-8")
    assert "study of endings" in command(*pairs_command, "--kind", "responses", ok=False).stderr
    question_system = format_system_options(htd=recurrent_directory / "htd")
    assert "questions, not endings" in command(*pairs_command, *question_system, ok=False).stderr


def test_plan_and_write_is_a_baseline_in_a_story_study(command, recurrent_directory, tmp_path):
    options = ["--study", tmp_path, "--prompts", recurrent_directory / "stories.txt", "--json"]
    system_options = format_system_options(planner=recurrent_directory / "plan-and-write")
    [scores] = json.loads(command("evalkit", "generate-pairs", *options, *system_options).stdout)["systems"]
    assert {len(output.sentences) for output in Study(tmp_path).read_outputs()} == {5}
    assert "sentences=2+,unit=word" in scores["signature"]
    assert list(Study(tmp_path).read_tasks()) == ["fluency", "coherence", "consistency", "controllability"]


def test_reply_file_must_have_one_line_per_prompt(command, recurrent_directory, tmp_path):
    (tmp_path / "replies.txt").write_text("Why?\n" * len(PAIRS))
    options = ["--study", tmp_path / "study", "--kind", "responses", "--prompts", recurrent_directory / "pairs.tsv"]
    result = command("evalkit", "generate-pairs", *options, f"--system=a={tmp_path / 'replies.txt'}", ok=False)
    assert "24 lines" in result.stderr
    assert "25 rows" in result.stderr
    assert not (tmp_path / "study").exists()


def test_talk_recipe_tables_match_the_study_scores(command, recurrent_directory, tmp_path):
    for preset in ("htd", "ccm"):
        (tmp_path / preset).symlink_to(recurrent_directory / preset)
    options = ["--study", tmp_path / "study", "--prompts", recurrent_directory / "pairs.tsv", "--json"]
    system_options = format_system_options(CCM=tmp_path / "ccm", HTD=tmp_path / "htd", Human="references")
    ccm, htd, _ = json.loads(command("evalkit", "generate-pairs", *options, *system_options).stdout)["systems"]
    (tmp_path / "data").symlink_to(recurrent_directory / "questions")
    published_scores = {"htd": (1.0,), "ma": (3.0,), "ccm": (2.0,)}
    published_by_frequency = {"htd": ((0.5,),) * 4, "ccm": ((0.75,),) * 4}
    family = Family("types", Kind.QUESTIONS, 40, ("distinct_2",), published_scores, (), published_by_frequency)
    section = format_section(family, tmp_path)
    assert f"| CCM | {ccm['distinct_2']:.2f} (" in section
    assert f"| HTD | {htd['distinct_2']:.2f} (" in section
    [difference_row] = [line for line in section.splitlines() if line.startswith("| CCM − HTD | ")]
    assert f"{abs(ccm['distinct_2'] - htd['distinct_2']):.2f} (" in difference_row
    assert "| MA" not in section
    assert sum(map(int, re.findall(r" \((\d+)\) \| CCM \|.* 0.75 \|", section))) == len(PAIRS)
    assert re.search(r"\| CCM \| [\d.]+ \| [\d.]+ \| [\d.]+% \| [\d.]+% \|", section)
    assert section.count("| Post | My ") == 3
