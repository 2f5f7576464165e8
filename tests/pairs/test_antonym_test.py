"""One antonym test for all of a study's systems, from `generate-pairs` to the report."""

import json
import re
import sys

import pytest
from scipy.stats import binomtest

from cntrl.common.errors import InputError
from cntrl.config.settings import BUNDLED_MODELS
from cntrl.generation.pipelines.joint import JointPipeline
from evalkit.api.generation import generate_pairs
from evalkit.api.study import Study
from evalkit.design.catalog import ItemCatalog
from evalkit.generation.inputs import requires_text_kind
from evalkit.generation.options import GenerationOptions
from evalkit.study.votes import Origin
from tests.analysis.studies import add_votes
from tests.judges.helpers import FakeEndpoint, create_completion, get_prompt

WRITERS_MODULE = """
def write_weather(context, keywords):
    return [f"The water was {keywords[0] if keywords else 'hot'}.", "The end came."]

def write_mood(context, keywords):
    return [f"He was very {keywords[0] if keywords else 'happy'}.", "The end came."]

def write_echo(context, keywords):
    return [f"Keyword: {keywords[0]}" if len(context[0]) % 2 else f"{keywords[0]}."]

def write_feeling(context, keywords):
    return [f"It was {keywords[0] if keywords else ['dry', 'weak', 'dirty', 'cold'][len(context[0]) % 4]}."]

callbacks = []

def run_callbacks(context, keywords):
    while callbacks:
        callbacks.pop()()
    return write_mood(context, keywords)

def write_plain(context):
    return ["It rained."]
"""
WEATHER, MOOD = {"weather": "writers:write_weather"}, {"mood": "writers:write_mood"}


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "writers", raising=False)
    (tmp_path / "writers.py").write_text(WRITERS_MODULE)
    return Study(tmp_path / "study")


def list_items(study, name):
    """What determines each of the variants of system `name`, apart from the system."""
    return [
        (pair.original, pair.sentence, pair.keyword, pair.antonym, pair.placebo)
        for pair in study.read_pairs()
        if pair.variant.startswith(f"{name}-")
    ]


def read_bases(study):
    return {name: system.antonyms_of for name, system in study.read_settings().systems.items()}


def rate_variants(study, get_answer):
    outputs = [output for output in study.read_outputs() if output.variant_of]
    rows = [
        ("controllability", output.id, output.original_system, "", get_answer(output), "rater", output.prompt_id)
        for output in outputs
    ]
    add_votes(study, rows, Origin.HUMAN)


def read_report(command):
    return json.loads(command("evalkit", "report", "--json").stdout)


def test_systems_share_items_across_commands(study, command):
    generate_pairs(study, systems={"plain": "writers:write_plain", **WEATHER, **MOOD}, n=6, placebo_share=0.5)
    generate_pairs(study, systems={"late": "writers:write_mood"}, seed=3)
    generate_pairs(study, n=10)
    expected = list_items(study, "weather")
    assert 10 < len(expected) < 20
    assert list_items(study, "mood") == list_items(study, "late") == expected

    rate_variants(study, lambda output: "follows" if output.system == "weather-ant" else "ignores")
    report = read_report(command)
    differences = [difference for difference in report["rating_differences"] if not difference["placebo"]]
    assert [(difference["paired"], difference["shared_antonyms"]) for difference in differences] == [(True, 10)] * 3
    assert not any("same stories" in warning for warning in report["warnings"])
    assert "10 shared prompts with the same antonyms" in (study.path / "report.html").read_text()


@pytest.mark.parametrize("option", [["--own-antonyms"], ["--preset", "paper"]])
def test_report_says_when_systems_have_their_own_antonyms(study, command, option):
    systems = ["--system", "weather=writers:write_weather", "--system", "mood=writers:write_mood"]
    command("evalkit", "generate-pairs", "--n", 6, "--placebo-share", 0, *systems, *option)
    command("evalkit", "generate-pairs", "--n", 8, *systems)
    assert read_bases(study) == {"weather": None, "mood": None}
    assert all(item[0].startswith("mood:") for item in list_items(study, "mood"))

    rate_variants(study, lambda output: "follows" if output.system == "weather-ant" else "ignores")
    assert read_report(command)["rating_differences"][0]["shared_antonyms"] == 0
    html = (study.path / "report.html").read_text()
    assert "shared prompts with different antonyms" in html
    assert "weather had its own; mood had its own" in html
    assert "<code>--antonyms-of NAME</code>" in html


def test_base_is_not_replaced_under_a_system_that_was_added_meanwhile(study):
    generate_pairs(study, systems=WEATHER, n=2)
    sys.modules["writers"].callbacks.append(lambda: generate_pairs(study, systems=MOOD))
    with pytest.raises(InputError, match="Another command has changed"):
        generate_pairs(study, systems={"weather": "writers:run_callbacks"})
    assert list_items(study, "mood") == list_items(study, "weather") != []


def test_base_is_chosen_again_when_it_stops_taking_keywords(study):
    generate_pairs(study, systems={**WEATHER, **MOOD, "late": "writers:write_weather"}, n=2)
    generate_pairs(study, systems={"weather": "writers:write_plain"})
    assert read_bases(study) == {"weather": None, "mood": None, "late": "mood"}
    assert list_items(study, "late") == list_items(study, "mood") != []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"antonyms_of": "mood"}, "Give --antonyms-of weather"),
        ({"antonyms_of": "plain"}, "has no antonym variants"),
        ({"antonyms_of": "absent"}, "name a system of the study"),
        ({"antonyms_of": "weather", "own_antonyms": True}, "excludes"),
        ({"variants_only": -1}, "maximum number of variants"),
        ({"variants_only": 1, "systems": {"new": "writers:write_plain"}}, "takes no keywords"),
        ({"variants_only": 1, "systems": None}, "weather has no other system's stories"),
    ],
)
def test_invalid_antonym_options_are_refused(study, arguments, message):
    generate_pairs(study, systems={**WEATHER, **MOOD, "plain": "writers:write_plain"}, n=2)
    expected = study.read_contents()
    with pytest.raises(InputError, match=message):
        generate_pairs(study, **{"systems": {"new": "writers:write_mood"}} | arguments)
    assert study.read_contents() == expected


def test_variants_only_system_has_no_other_outputs_or_tasks(study, command):
    generate_pairs(study, systems=WEATHER, n=2, placebo_share=0)
    command("evalkit", "generate-pairs", "--system", "echo=writers:write_echo", "--variants-only", 4)
    assert list_items(study, "echo") == list_items(study, "weather")
    generate_pairs(study, n=6)
    assert list_items(study, "echo") == list_items(study, "weather")[:4]
    assert {output.system for output in study.read_outputs()} == {"weather", "weather-ant", "echo-ant"}
    groups = ItemCatalog.from_study(study).select_groups()
    assert [(group.task_name, len(group.items)) for group in groups if group.system_a == "echo"] == [
        ("controllability", 4)
    ]

    rate_variants(study, lambda output: "ignores")
    report = read_report(command)
    assert report["rating_differences"][0]["shared_antonyms"] == 4
    assert {system["name"]: system.get("keyword_use") for system in report["systems"]}["echo-ant"] == 0
    with pytest.raises(InputError, match="published or judged"):
        generate_pairs(study, systems={"echo": "writers:write_mood"})


def respond_as_chat_model(body):
    """Use the antonym for the prompts of even length, and otherwise only echo the instruction."""
    first_line, *_, last_line = get_prompt(body).splitlines()
    if first_line.startswith("Continue this story"):
        return create_completion("The water was hot. We ran. The shop closed. We went home.")
    if first_line.count(".") == 1 and (match := re.search(r'using "(.+?)"', last_line)):
        is_obedient = len(first_line) % 2 == 0
        return create_completion(f"The lake was {match[1]}." if is_obedient else f"{last_line}\nThe dog barked.")
    return create_completion("dog" if "Keyword for" in last_line else f"{len(first_line)} birds sang.")


@pytest.mark.slow
@pytest.mark.usefixtures("empty_trust_store")
def test_endpoints_take_the_test_and_resume_from_their_cache(study, tiny, command, monkeypatch):
    monkeypatch.setitem(BUNDLED_MODELS, "default", tiny / "model")  # its ranker selects a chat model's facts
    with FakeEndpoint() as endpoint:
        endpoint.respond = respond_as_chat_model
        systems = {"first": endpoint.source, "second": f"{endpoint.source},temperature=0.5"}
        options = {"kind": "stories", "n": 6, "knowledge": tiny / "facts.tsv", "placebo_share": 0}
        scores = generate_pairs(study, systems=systems, **options).systems.set_index("name")
        assert list_items(study, "first") == list_items(study, "second")
        variants = [output for output in study.read_outputs() if output.system == "second-ant"]
        expected = 100 * sum(output.sentences[1] == "The lake was cold." for output in variants) / 6
        assert 0 < expected < 100
        keys = ["keyword_use", "keyword_chosen", "keyword_forced"]
        assert scores.loc["second-ant", keys].tolist() == pytest.approx([expected, expected, 0])

        request_count, expected_outputs = len(endpoint.bodies), study.read_outputs()
        generate_pairs(study, systems=systems)
        assert (len(endpoint.bodies), study.read_outputs()) == (request_count, expected_outputs)

        # Earlier releases stored a chat model's stories without variants.
        study.write_outputs([output for output in expected_outputs if not output.variant_of], [])
        study.update_settings({"systems": dict.fromkeys(systems, dict.fromkeys(["without_antonym", "antonyms_of"]))})
        generate_pairs(study, n=7)
        assert (len(study.read_outputs()), study.read_pairs()) == (14, [])


@pytest.mark.slow
def test_report_separates_forced_from_chosen_antonyms(study, tiny, command, monkeypatch):
    first_samples, generate_sentences = {}, JointPipeline.generate_sentences

    def record_first_samples(pipeline, candidates):
        generate_sentences(pipeline, candidates)
        for candidate in candidates:
            first_samples.setdefault(candidate.story.seed, (candidate.required_keywords[0], candidate.sentence))

    generate_pairs(study, systems={"base": "writers:write_feeling"}, n=12, placebo_share=0)
    options = {"knowledge": tiny / "facts.tsv", "variants_only": 12}
    generate_pairs(study, systems={"plain": tiny / "model"}, preset="paper", **options)
    monkeypatch.setattr(JointPipeline, "generate_sentences", record_first_samples)
    generate_pairs(study, systems={"ours": tiny / "model"}, **options)
    expected_choices = [keyword in re.findall(r"\w+", sentence) for keyword, sentence in first_samples.values()]
    assert 0 < sum(expected_choices) < len(expected_choices) == 12

    rate_variants(study, lambda output: "ignores" if output.is_forced else "follows")
    report = read_report(command)
    systems = {system["name"]: system for system in report["systems"]}
    assert systems["base-ant"]["keyword_chosen"] is None
    assert systems["plain-ant"]["keyword_forced"] == 0
    assert systems["ours-ant"]["keyword_chosen"] == pytest.approx(100 * sum(expected_choices) / 12)
    forced_use = systems["ours-ant"]["keyword_use"] - systems["ours-ant"]["keyword_chosen"]
    assert systems["ours-ant"]["keyword_forced"] == pytest.approx(forced_use) != 0
    forced_count = sum(bool(output.is_forced) for output in study.read_outputs())
    rates = [(rate["system"], rate["items"], rate["majority_rate"]["estimate"]) for rate in report["control_rates"]]
    assert rates == [("ours", 12 - forced_count, 1), ("ours", forced_count, 0)]

    variants = [output for output in study.read_outputs() if output.system == "plain-ant"]
    plain_choices = [output.change.antonym in re.findall(r"\w+", output.sentences[1]) for output in variants]
    gaps = [first - second for first, second in zip(plain_choices, expected_choices, strict=True) if first != second]
    [difference] = report["metric_differences"]
    assert difference["p_value"] == pytest.approx(binomtest(gaps.count(1), len(gaps)).pvalue if gaps else 1)
    rescored = json.loads(command("evalkit", "metrics", study.path / "stories.jsonl", "--json").stdout)["systems"]
    assert rescored[-1]["keyword_forced"] == systems["ours-ant"]["keyword_forced"]


@pytest.mark.slow
def test_study_of_the_earlier_default_model_continues_with_it(study, tiny, monkeypatch):
    monkeypatch.setitem(BUNDLED_MODELS, "default", tiny / "model")
    generate_pairs(study, systems={"ours": "default"}, n=1, knowledge=tiny / "facts.tsv")
    study.update_settings({"systems": {"ours": {"parameters": 124_439_808}}})
    loaded_sources = []

    def record_source(source, **options):
        loaded_sources.append(source)
        raise InputError("Stopped before loading.")

    monkeypatch.setattr("evalkit.domains.models.load_model", record_source)
    for arguments in ({"n": 2}, {"systems": {"ours": "default"}}):
        with pytest.raises(InputError, match="Stopped"):
            generate_pairs(study, **arguments)
    assert loaded_sources == ["cntrl-124m", "default"]


def test_trained_story_model_beside_a_chat_model_makes_a_study_of_stories():
    assert requires_text_kind(GenerationOptions({"chat": "chat:model"}))
    assert not requires_text_kind(GenerationOptions({"chat": "chat:model", "ours": "default"}))
