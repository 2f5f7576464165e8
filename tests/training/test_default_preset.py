import json
import random
import shutil

import numpy as np
import pytest
import torch
from peft import PeftModel
from sentence_transformers import SentenceTransformer
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from cntrl.common.errors import InputError
from cntrl.engine.backbone import Backbone
from cntrl.engine.weights import get_trainable_weights, load_adapter, load_weights
from cntrl.training import loop
from cntrl.training.config import TrainingConfig
from cntrl.training.loop import run_training_loop
from cntrl.training.objectives.language import TokenRole
from cntrl.training.transformer_data import load_story_dataset
from tests import tiny_models
from tests.training.helpers import FLOAT32_CPU, InterruptedRun, create_objective, fail_after_calls

pytestmark = pytest.mark.slow

COMPONENT_NAMES = ["ranker", "generator"]


@pytest.fixture(scope="module")
def dataset(tiny):
    return load_story_dataset(tiny / "data", FLOAT32_CPU)


def test_pseudo_labels_are_the_retrieved_facts_most_similar_to_two_sentences(tiny, dataset):
    encoder, [knowledge_base] = SentenceTransformer(str(tiny / "encoder")), dataset.knowledge_bases
    all_facts = list(map(knowledge_base.get_sentence, range(len(knowledge_base))))
    for example in dataset.train[:5]:
        facts = [fact for fact in all_facts if set(example.keywords[2]) & set(fact.split())]
        vectors = encoder.encode([" ".join(example.sentences[1:3]), *facts], normalize_embeddings=True)
        similarities = dict(zip(facts, vectors[1:] @ vectors[0], strict=True))
        actual = [similarities[all_facts[index]] for index in example.get_fact_indices(0, 2)]
        np.testing.assert_allclose(actual, sorted(similarities.values(), reverse=True)[:10], atol=5e-3)


def test_only_keywords_and_sentences_contribute_to_the_loss(tiny, dataset, tmp_path):
    objective, example = create_objective("generator", tiny, dataset, tmp_path), dataset.train[0]
    sequence = objective.encode_example(example, random.Random(3))
    text_by_role = {
        role: objective.module.tokenizer.decode([token for token, token_role in sequence if token_role == role])
        for role in TokenRole
    }
    assert text_by_role[TokenRole.SENTENCE] == "".join(f" {sentence}\n" for sentence in example.sentences[1:])
    keywords = text_by_role[TokenRole.KEYWORD].replace(",", " ").replace(":", " ").split()
    assert set(keywords) <= set().union(*example.keywords)
    assert example.sentences[0] in text_by_role[TokenRole.CONTEXT]
    assert "relates to" in text_by_role[TokenRole.CONTEXT]


def test_packed_loss_and_gradients_match_peft(tiny, dataset, tmp_path):
    objective = create_objective("generator", tiny, dataset, tmp_path)
    for weight in get_trainable_weights(objective.module).values():
        weight.copy_((torch.randn_like(weight) * 0.1).half())
    objective.save_weights(get_trainable_weights(objective.module))
    sequences = [objective.encode_example(example, random.Random(0)) for example in dataset.train[:3]]
    packed_loss = objective.compute_token_losses(sequences)[0].mean()
    packed_loss.backward()

    base_model = AutoModelForCausalLM.from_pretrained(tiny / "base")
    reference_model = PeftModel.from_pretrained(base_model, tmp_path / "generator", is_trainable=True).eval()
    input_ids = pad_sequence([torch.tensor([token for token, _ in row]) for row in sequences], batch_first=True)
    label_rows = [torch.tensor([token if role else -100 for token, role in row]) for row in sequences]
    labels = pad_sequence(label_rows, batch_first=True, padding_value=-100)
    padded_loss = reference_model(input_ids=input_ids, labels=labels).loss
    padded_loss.backward()

    assert packed_loss.item() == pytest.approx(padded_loss.item(), rel=1e-5)
    expected = {name.replace(".default", ""): weight.grad for name, weight in reference_model.named_parameters()}
    for name, weight in objective.module.body.named_parameters():
        if weight.requires_grad:
            torch.testing.assert_close(weight.grad, expected[f"base_model.model.transformer.{name}"], atol=1e-5, rtol=0)


def test_merged_adapter_matches_peft_logits(tiny):
    adapter_directory = tiny / "model" / "generator"
    backbone = Backbone(str(tiny / "base"), FLOAT32_CPU, load_adapter(adapter_directory))
    reference_model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny / "base"), adapter_directory)
    expected = reference_model.eval()(torch.tensor([[0, 40, 41, 42]])).logits[0].log_softmax(-1)
    actual = backbone.head(backbone([[0, 40, 41, 42]])).log_softmax(-1)[:, : expected.shape[1]]
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("component_name", COMPONENT_NAMES)
def test_interrupted_run_resumes_exactly(component_name, tiny, dataset, tmp_path, monkeypatch):
    config = TrainingConfig(batch_size=4, learning_rate=0.01, steps=8, validations=2)
    uninterrupted = create_objective(component_name, tiny, dataset, tmp_path / "uninterrupted")
    run_training_loop(uninterrupted, config, tmp_path / "uninterrupted.pt", {})

    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop, "_MIN_TRAINING_TO_SAVING_RATIO", 0)
    interrupted = create_objective(component_name, tiny, dataset, tmp_path / "resumed")
    interrupted.compute_loss = fail_after_calls(interrupted.compute_loss, 5)
    with pytest.raises(InterruptedRun):
        run_training_loop(interrupted, config, tmp_path / "resumed.pt", {})
    resumed = create_objective(component_name, tiny, dataset, tmp_path / "resumed")
    resumed.compute_loss = fail_after_calls(resumed.compute_loss, 3)  # no finished step is repeated
    assert run_training_loop(resumed, config, tmp_path / "resumed.pt", {}).step == 8
    actual, expected = get_trainable_weights(resumed.module), get_trainable_weights(uninterrupted.module)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_weights_with_the_lowest_validation_loss_are_saved(tiny, dataset, tmp_path):
    objective, losses, snapshots = create_objective("ranker", tiny, dataset, tmp_path), iter([3.0, 1.0, 2.0]), []

    def record_snapshot():
        snapshots.append({name: weight.half() for name, weight in get_trainable_weights(objective.module).items()})
        return {"loss": next(losses)}

    objective.compute_validation_metrics = record_snapshot
    state = run_training_loop(objective, TrainingConfig(4, 0.01, steps=6, validations=3), tmp_path / "ranker.pt", {})
    assert state.best == {"step": 4, "loss": 1}
    torch.testing.assert_close(load_weights(tmp_path / "ranker.safetensors"), snapshots[1])


def test_resuming_with_different_data_is_rejected(tiny, dataset, tmp_path):
    objective = create_objective("ranker", tiny, dataset, tmp_path)
    config = TrainingConfig(4, 0.01, steps=1, validations=1)
    run_training_loop(objective, config, tmp_path / "ranker.pt", {"data set": "first"})
    with pytest.raises(InputError, match="different data set"):
        run_training_loop(objective, config, tmp_path / "ranker.pt", {"data set": "second"})


@torch.no_grad()
def test_training_lowers_the_loss_of_both_components(tiny, dataset, tmp_path):
    trained = {
        name: json.loads((tiny / "model" / f"{name}_training.json").read_text())["best"] for name in COMPONENT_NAMES
    }
    untrained = {
        name: create_objective(name, tiny, dataset, tmp_path).compute_validation_metrics() for name in COMPONENT_NAMES
    }
    assert trained["ranker"]["loss"] < untrained["ranker"]["loss"]
    assert trained["ranker"]["accuracy"] > 0.8  # high even before training: the labels come from the same encoder
    assert trained["generator"]["loss"] < untrained["generator"]["loss"] / 2


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_prepare_train_and_generate_work_with_any_base_model(family, tiny, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_models.save_language_model(tmp_path / "base", family, intermediate_size=64)
    shutil.copy(tiny / "facts.tsv", "facts.tsv")
    options = ["--knowledge", "facts.tsv", "--encoder", tiny / "encoder", "--json"]
    counts = json.loads(command("cntrl", "prepare", tiny / "stories.txt", *options).stdout)
    assert counts == {"train": 190, "valid": 10, "dropped_as_in_valid": 0, "facts": 240}
    records = json.loads(command("cntrl", "train", "--base", "base", "--minutes", 0.005, "--json").stdout)
    assert all(record["steps"] >= 1 for record in records.values())
    monkeypatch.chdir(tiny)
    options = ["--model", tmp_path / "runs/model", "--knowledge", "facts.tsv", "--sentences", 2, "--preset", "paper"]
    story = json.loads(command("cntrl", "generate", "Nora ran.", *options, "--json").stdout)
    assert len(story["sentences"]) == 2


def test_unknown_base_model_creates_no_output(tiny, tmp_path, command):
    options = ["--data", tiny / "data", "--out", tmp_path / "model", "--base", tmp_path]
    assert "Cannot load the model" in command("cntrl", "train", *options, ok=False).stderr
    assert not (tmp_path / "model").exists()


def test_finished_model_is_not_overwritten(tiny, tmp_path, command):
    shutil.copytree(tiny / "model", tmp_path / "model", ignore=shutil.ignore_patterns("checkpoints"))
    options = ["--data", tiny / "data", "--out", tmp_path / "model", "--steps", 1]
    assert "no checkpoint to resume" in command("cntrl", "train", *options, ok=False).stderr


def test_small_knowledge_base_gives_a_model_with_an_untrained_ranker(tiny, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "facts.txt").write_text("A dog can bark.\n")
    command("cntrl", "prepare", tiny / "stories.txt", "--knowledge", "facts.txt", "--encoder", tiny / "encoder")
    assert "saved untrained" in command("cntrl", "train", "--base", tiny / "base", "--steps", 1).stderr
    options = ["--model", "runs/model", "--knowledge", "facts.txt", "--sentences", 2, "--preset", "paper", "--json"]
    story = json.loads(command("cntrl", "generate", "Nora ran.", "--keywords", "2=dog", *options).stdout)
    assert story["knowledge"][1] == ["A dog can bark."]
