import json
import math
import shutil

import pytest
import torch

from cntrl.common.kinds import Kind
from cntrl.engine.weights import load_weights
from cntrl.recurrent.lexicon import Lexicon
from cntrl.recurrent.networks import NETWORK_WEIGHTS_FILE
from cntrl.recurrent.topics import TOPIC
from cntrl.recurrent.transe import TransE
from cntrl.training.objectives.recurrent import ReplyObjective
from cntrl.training.recurrent_data import load_recurrent_dataset
from tests.recurrent.conftest import FOOD_BY_PET, STORIES
from tests.training.helpers import InterruptedRun, fail_after_calls

pytestmark = pytest.mark.slow

SMALL_MODEL_OPTIONS = ["--width", 16, "--batch-size", 4, "--float32"]


def test_topic_words_are_ranked_by_pmi(recurrent_directory):
    dataset = load_recurrent_dataset(recurrent_directory / "questions")
    pairs, lexicon = [*dataset.train, [[], []]], dataset.lexicon  # the last represents the pair that is not a question
    post_id, topic_id = lexicon.vocabulary.encode_words(["dog", "bone"])
    joint_count = sum(post_id in post and topic_id in response for post, response in pairs)
    post_count = sum(post_id in post for post, _ in pairs)
    response_count = sum(topic_id in response for _, response in pairs)
    assert lexicon.associations[post_id, topic_id] == pytest.approx(
        joint_count * len(pairs) / post_count / response_count
    )
    topic_words = lexicon.predict_topic_words(["my", "dog"])
    assert topic_words[0] == "bone"
    assert set(lexicon.word_types[lexicon.vocabulary.encode_words(topic_words)]) == {TOPIC}


def test_transe_ranks_the_true_tail_first(recurrent_directory):
    lexicon = Lexicon.from_directory(recurrent_directory / "ccm")
    transe, weights = TransE(lexicon, width=6), load_weights(recurrent_directory / "ccm" / NETWORK_WEIGHTS_FILE)
    transe.load_state_dict({name: weights[f"transe.{name}"] for name in ("entities", "relations")})
    triples = torch.from_numpy(lexicon.graphs.triples).long()
    for triple in triples:
        candidates = torch.cat([triple[:2].expand(len(triples), 2), triples[:, 2:]], 1)
        assert candidates[transe(candidates).argmin(), 2] == triple[2]


def test_response_lists_the_fact_that_it_used(command, recurrent_directory):
    result = command("cntrl", "generate", "My horse is ill.", "--model", recurrent_directory / "ccm", "--json")
    story = json.loads(result.stdout)
    assert story["sentences"] == ["My horse is ill.", "Does it like hay?"]
    assert story["knowledge"] == [[], ["horse wants hay"]]


def test_ending_uses_the_names_of_its_context(command, recurrent_directory):
    context = " ".join(STORIES[0][:4]).replace("Tom", "Victor")
    result = command("cntrl", "generate", context, "--model", recurrent_directory / "ie")
    assert result.stdout.startswith("Victor gave it ")


def test_plan_and_write_generates_a_whole_story_with_a_keyword(command, recurrent_directory):
    options = ["--model", recurrent_directory / "plan-and-write", "--keywords", "3=rained", "--json"]
    story = json.loads(command("cntrl", "generate", "Tom had a dog.", *options).stdout)
    assert (len(story["sentences"]), story["keywords"][2], story["sentences"][2]) == (5, ["rained"], "It rained.")


def test_interrupted_run_resumes_exactly(command, recurrent_directory, tmp_path, monkeypatch):
    arguments = ["cntrl", "train", "--data", recurrent_directory / "questions", "--steps", 6, "--validations", 3]
    arguments += SMALL_MODEL_OPTIONS
    command(*arguments, "--preset", "htd", "--out", tmp_path / "uninterrupted")
    with monkeypatch.context() as patch:
        patch.setattr(ReplyObjective, "compute_loss", fail_after_calls(ReplyObjective.compute_loss, 3))
        with pytest.raises(InterruptedRun):
            command(*arguments, "--preset", "htd", "--out", tmp_path / "resumed")
    assert "Resuming the network at step 2" in command(*arguments, "--out", tmp_path / "resumed").stderr
    actual, expected = ((tmp_path / run / NETWORK_WEIGHTS_FILE).read_bytes() for run in ("resumed", "uninterrupted"))
    assert actual == expected


def test_data_prepared_for_transformers_is_converted(command, tmp_path, recurrent_directory):
    manifest = {"format": 1, "train": 20, "knowledge": {str(recurrent_directory / "facts.tsv"): ""}, "digest": "0"}
    (tmp_path / "prepared.json").write_text(json.dumps(manifest))
    (tmp_path / "stories.jsonl").write_text("".join(json.dumps({"sentences": story}) + "\n" for story in STORIES))
    options = ["--data", tmp_path, "--out", tmp_path / "model", "--steps", 1, *SMALL_MODEL_OPTIONS, "--json"]
    records = json.loads(command("cntrl", "train", "--preset", "ie-ca", *options).stdout)
    assert math.isfinite(records["network"]["best"]["loss"])
    dataset = load_recurrent_dataset(tmp_path)
    assert (dataset.kind, len(dataset.train)) == (Kind.ENDINGS, 20)
    assert len(dataset.lexicon.graphs.triples) == len(FOOD_BY_PET)


def test_chinese_pairs_train_a_question_model(command, tmp_path):
    food_by_pet = {"兔子": "萝卜", "小狗": "骨头"}
    lines = [f"我的{pet}今年{age}岁了。\t它喜欢{food}吗？" for pet, food in food_by_pet.items() for age in range(8)]
    (tmp_path / "pairs.tsv").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "facts.tsv").write_text("IsA\tdog\tpet")
    prepare_options = ["--kind", "questions", "--knowledge", tmp_path / "facts.tsv", "--out", tmp_path / "data"]
    command("cntrl", "prepare", tmp_path / "pairs.tsv", *prepare_options)
    arguments = ["cntrl", "train", "--data", tmp_path / "data", "--out", tmp_path / "model", *SMALL_MODEL_OPTIONS]
    assert "No triple links two words" in command(*arguments, "--preset", "ccm", ok=False).stderr
    command(*arguments, "--preset", "htd", "--steps", 80, "--learning-rate", 0.03, "--validations", 1)
    result = command("cntrl", "generate", "我的小狗今年3岁了。", "--model", tmp_path / "model")
    assert result.stdout == "它喜欢骨头吗？\n"


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train --data endings --out new --preset ccm", "Prepare data with --kind responses"),
        ("train --data questions --out new", "--preset seq2seq"),
        ("train --data questions --out new --preset std --base 355M", "--width and --layers"),
        ("train --data questions --out new --width 8", "--width is for the recurrent presets"),
        ("train --data questions --out htd --preset std", "different preset or size"),
        ("train --data endings --out htd", "cannot be trained on endings"),
        ("prepare stories.txt --kind responses --knowledge facts.tsv --out new", "no post with its response"),
        ("generate Hello --model htd --keywords 2=dog", "one response"),
        ("generate Hello --model plan-and-write --keywords 2=zebra", "one word of its vocabulary"),
        ("steer Hello --model htd", "is a recurrent model"),
    ],
)
def test_invalid_command_names_the_fix_and_writes_nothing(
    command, recurrent_directory, monkeypatch, command_line, message
):
    monkeypatch.chdir(recurrent_directory)
    assert message in command("cntrl", *command_line.split(), ok=False).stderr
    assert not (recurrent_directory / "new").exists()


@pytest.mark.parametrize("file_name", [NETWORK_WEIGHTS_FILE, "lexicon.npz", "model.json"])
def test_error_names_the_corrupt_model_file(command, recurrent_directory, tmp_path, file_name):
    path = shutil.copytree(recurrent_directory / "htd", tmp_path / "model") / file_name
    path.write_bytes(path.read_bytes()[:40])
    assert f"{path} is " in command("cntrl", "generate", "Hello", "--model", path.parent, ok=False).stderr
