import random
import sqlite3
from contextlib import closing

import pytest

from evalkit.api.analysis import analyze_study
from evalkit.api.importing import import_votes
from tests.importing.vote_files import write_csv

pytestmark = pytest.mark.slow

OPTIONS = ["--answer", "best", "--a", "A", "--b", "B"]
PROMPT_COUNT = 14


def build_rows(get_inputs, orders=("xy", "yx")):
    """A HIT for each prompt and order. A prompt's raters agree, so counting it twice overstates the evidence."""
    rng, rows = random.Random(1), []
    for prompt in range(PROMPT_COUNT):
        winner = rng.choice("xxy")
        for order in orders:
            for rater in random.Random(f"{prompt}{order}").sample(range(9), 3):
                answer = "AB"[order.index(winner)] if winner in order else "A"
                rows.append([f"{prompt}{order}", f"w{rater}", *order, answer, prompt, *get_inputs(prompt, order)])
    return rows


def write_batch(path, rows, names):
    header = ["HITId", "WorkerId", "Input.system1", "Input.system2", "Answer.best", "truth", *names]
    return write_csv(path, rows, header)


def count_prompts(study):
    with closing(sqlite3.connect(study.path / "study.sqlite")) as connection:
        return connection.execute("SELECT COUNT(DISTINCT COALESCE(prompt, item)) FROM votes").fetchone()[0]


def get_texts(prompt, order):
    return [f"what {system} wrote about topic {prompt}" for system in order]


LAYOUTS = {
    "prompt column": (["Input.prompt"], lambda prompt, order: [f"topic {prompt}"]),
    "question id": (["question_id"], lambda prompt, order: [prompt]),
    "unknown column": (["Input.lead"], lambda prompt, order: [f"Write about the topic {prompt}"]),
    "texts": (["Input.sum1", "Input.sum2"], get_texts),
    "texts beside a constant prompt": (
        ["Input.prompt", "Input.left_text", "Input.right_text"],
        lambda prompt, order: ["Which is better?", *get_texts(prompt, order)],
    ),
    "first sentences": (
        ["story_a", "story_b"],
        lambda prompt, order: [f"The tale number {prompt} begins. Then {system} adds {order}." for system in order],
    ),
}


@pytest.fixture(scope="module")
def expected_p_value(tmp_path_factory):
    """The p-value if the true prompt column is given."""
    directory = tmp_path_factory.mktemp("explicit")
    path = write_batch(directory / "a.csv", build_rows(lambda prompt, order: []), [])
    study = import_votes(directory / "study", path, answer="best", a="A", b="B", prompt="truth").study
    return analyze_study(study).comparisons["p_value"][0]


@pytest.mark.parametrize(("names", "get_inputs"), LAYOUTS.values(), ids=LAYOUTS)
def test_both_orders_share_one_prompt(create_study, expected_p_value, tmp_path, names, get_inputs):
    study, path = create_study(), write_batch(tmp_path / "a.csv", build_rows(get_inputs), names)
    assert study.import_files(path, *OPTIONS)["prompts_inferred_from"]
    assert count_prompts(study) == PROMPT_COUNT
    assert study.analyze_votes()["comparisons"][0]["p_value"] == pytest.approx(expected_p_value)


def test_texts_link_prompts_across_files_and_system_pairs(create_study, tmp_path):
    study, names = create_study(), ["Input.text_a", "Input.text_b"]
    paths = [
        write_batch(tmp_path / f"{index}.csv", build_rows(get_texts, orders), names)
        for index, orders in enumerate([("xy", "xz"), ("yx",), ("zy",)])
    ]
    study.import_files(*paths, *OPTIONS)
    assert count_prompts(study) == PROMPT_COUNT


def test_canned_reply_does_not_link_prompts(create_study, tmp_path):
    def get_inputs(prompt, order):
        return ["I cannot help with that" if system == "x" else get_texts(prompt, "y")[0] for system in order]

    study = create_study()
    study.import_files(write_batch(tmp_path / "a.csv", build_rows(get_inputs), ["Input.out1", "Input.out2"]), *OPTIONS)
    assert count_prompts(study) == PROMPT_COUNT


@pytest.mark.parametrize("name", ["Input.question", "Input.source", "Input.criterion"])
def test_low_cardinality_column_is_not_prompt(create_study, tmp_path, name):
    rows = build_rows(lambda prompt, order: [f"Which of them is more {prompt % 3}?"])
    study = create_study()
    assert study.import_files(write_batch(tmp_path / "a.csv", rows, [name]), *OPTIONS)["prompts_inferred_from"] == []
    assert count_prompts(study) == 2 * PROMPT_COUNT


def test_reimport_updates_prompts_without_adding_votes(create_study, tmp_path):
    study, rows = create_study(), build_rows(lambda prompt, order: [f"topic {prompt}"])
    study.import_files(write_batch(tmp_path / "old.csv", rows, ["Input.unrecognized"]), *OPTIONS)
    assert count_prompts(study) == 2 * PROMPT_COUNT
    path = write_batch(tmp_path / "new.csv", rows[::3], ["Input.prompt"])
    assert (study.import_files(path, *OPTIONS)["added"], count_prompts(study)) == (0, PROMPT_COUNT)
    assert (study.import_files(path, *OPTIONS, "--prompt", "Input.prompt")["added"], count_prompts(study)) == (
        0,
        PROMPT_COUNT,
    )
    study.import_files(tmp_path / "old.csv", *OPTIONS, "--prompt", "HITId")
    assert count_prompts(study) == 2 * PROMPT_COUNT


@pytest.mark.parametrize(
    ("name", "item", "cell"),
    [
        ("story", "{system}{prompt}", "The tale number {prompt} begins. Then {system} goes on."),
        ("prompt", "{system}{prompt}", "topic {prompt}"),
        ("prompt", "{prompt}", "template of {system}: topic {prompt}"),
    ],
)
def test_ratings_are_paired_by_prompt(create_study, tmp_path, name, item, cell):
    rows = [
        [item.format(system=system, prompt=prompt), system, cell.format(system=system, prompt=prompt), 1 + prompt % 5]
        for prompt in range(PROMPT_COUNT)
        for system in "xy"
    ]
    study = create_study()
    study.import_files(
        write_csv(tmp_path / "a.csv", rows, ["item", "system", name, "score"]), "--answer=score", "--scale=1..5"
    )
    assert study.analyze_votes()["rating_differences"][0]["shared_prompts"] == PROMPT_COUNT
