import json
import random

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from cntrl import Storyteller
from cntrl.engine.weights import get_trainable_weights
from cntrl.training.objectives.language import TokenRole, expand_branches
from cntrl.training.transformer_data import convert_to_paper_format, load_story_dataset
from tests import tiny_models
from tests.training.helpers import FLOAT32_CPU, create_objective

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dataset(tiny):
    return convert_to_paper_format(load_story_dataset(tiny / "data", FLOAT32_CPU), tiny / "data", FLOAT32_CPU)


def format_paper_story(plans, sentences, is_static):
    """Return the token format of the paper's Appendix A.5 as one string."""
    plan_texts = [f" {' SEP '.join(items)} EOK".replace("  ", " ") for items in plans]
    sentence_texts = [f" {sentence} OS" for sentence in sentences]
    if is_static:
        return "".join([plan_texts[0], sentence_texts[0], *plan_texts[1:], *sentence_texts[1:]])
    return "".join(plan + sentence for plan, sentence in zip(plan_texts, [*sentence_texts, ""], strict=False))


@pytest.mark.parametrize("max_facts", [10, 0])
@pytest.mark.parametrize("planning", ["dynamic", "static"])
def test_generator_examples_have_the_format_of_appendix_a5(planning, max_facts, tiny, dataset, tmp_path):
    objective = create_objective("generator", tiny, dataset, tmp_path, "paper", planning=planning, most_facts=max_facts)
    example, [knowledge_base] = dataset.train[0], dataset.knowledge_bases
    sequence, decode = objective.encode_example(example, random.Random(0)), objective.backbone.tokenizer.decode
    facts = [list(map(knowledge_base.get_sentence, example.get_fact_indices(0, index))) for index in range(5)]
    assert max(map(len, facts)) == 10
    expected = format_paper_story(facts if max_facts else example.keywords, example.sentences, planning == "static")
    assert decode([token for token, _ in sequence]) == f"<|endoftext|>{expected}<|endoftext|>"
    target_text = decode([token for token, role in sequence if role == TokenRole.SENTENCE])
    assert target_text == "".join(f" {sentence} OS" for sentence in example.sentences[1:]) + "<|endoftext|>"


def test_packed_keyword_branches_match_separate_sequences_in_transformers(tiny, dataset, tmp_path):
    objective = create_objective("keywords", tiny, dataset, tmp_path, "paper")
    sequences = [objective.encode_example(example, random.Random(0)) for example in dataset.train[:2]]
    packed_loss = objective.compute_token_losses(sequences)[0].sum()
    packed_loss.backward()

    reference_model, expected_loss = AutoModelForCausalLM.from_pretrained(tiny / "base").eval(), 0
    branches = [branch for sequence in sequences for branch in expand_branches(sequence)]
    assert len(branches) == 8
    for branch in branches:
        input_ids = torch.tensor([[token for token, _ in branch]])
        labels = torch.tensor([[token if role else -100 for token, role in branch]])
        expected_loss += reference_model(input_ids, labels=labels).loss * (labels >= 0).sum()
    expected_loss.backward()
    assert packed_loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    for actual, expected in zip(objective.backbone.model.parameters(), reference_model.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad, atol=2e-3, rtol=1e-3)


def test_dropout_applies_only_in_training_and_checkpointing_preserves_gradients(tiny, dataset, tmp_path):
    objective = create_objective("generator", tiny, dataset, tmp_path, "paper")

    def compute_loss(seed):
        torch.manual_seed(seed)
        return objective.compute_loss([0], random.Random(0))

    assert compute_loss(0) == compute_loss(1)
    objective.module.train()
    assert compute_loss(0) != compute_loss(1)
    parameters = list(objective.module.parameters())
    expected = torch.autograd.grad(compute_loss(0), parameters)
    objective.backbone.enable_gradient_checkpointing()
    torch.testing.assert_close(torch.autograd.grad(compute_loss(0), parameters), expected)


def test_training_lowers_the_loss_of_every_component(tiny_paper):
    for name in ("ranker", "keywords", "generator"):
        history = json.loads((tiny_paper / f"{name}_training.json").read_text())["history"]
        assert history[-1]["loss"] < history[0]["loss"]


def test_from_option_copies_the_components_whose_settings_match(tiny, tiny_paper, tmp_path, command):
    keyword_base = tiny_models.save_language_model(tmp_path / "llama", "llama", intermediate_size=64)
    model_directory = tmp_path / "model"
    arguments = ["cntrl", "train", "--data", tiny / "data", "--out", model_directory, "--from", tiny_paper]
    arguments += ["--steps", 1, "--batch-size", 2]
    assert "every part" in command(*arguments, ok=False).stderr
    assert list(json.loads(command(*arguments, "--keyword-base", keyword_base, "--json").stdout)) == ["keywords"]
    weights_file = "generator/model.safetensors"
    assert (model_directory / weights_file).read_bytes() == (tiny_paper / weights_file).read_bytes()
    assert len(Storyteller(model_directory).generate("Nora ran.")[0].sentences) == 5


@pytest.mark.parametrize("part", ["ranker", "generator"])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_fine_tuning_starts_from_the_source_weights(preset, part, tiny, tiny_paper, tmp_path, command):
    source_directory = tiny_paper if preset == "paper" else tiny / "model"
    options = ["--data", tiny / "data", "--out", tmp_path, "--from", source_directory, "--part", part]
    options += ["--batch-size", 1, "--steps", 1, "--learning-rate", 0, "--json"]
    actual = json.loads(command("cntrl", "train", *options).stdout)[part]
    expected = json.loads((source_directory / f"{part}_training.json").read_text())
    assert actual["best"]["loss"] == pytest.approx(expected["best"]["loss"], rel=0.01)


@pytest.mark.parametrize("option", [["--planning", "static"], ["--without-knowledge"], ["--keyword-base", "355M"]])
def test_paper_options_are_rejected_for_other_presets(option, tiny, tmp_path, command):
    result = command("cntrl", "train", "--data", tiny / "data", "--out", tmp_path, *option, ok=False)
    assert "Add --preset paper" in result.stderr


def test_guan_preset_trains_on_facts_and_then_learns_to_classify(tiny, dataset, tmp_path, command):
    options = ["--data", tiny / "data", "--out", tmp_path, "--preset", "guan", "--base", tiny / "base", "--json"]
    budget_options = ["--steps", 60, "--learning-rate", 0.003, "--validations", 1]
    records = json.loads(command("cntrl", "train", *options, *budget_options).stdout)
    assert list(records) == ["knowledge", "generator"]
    assert records["generator"]["history"][-1]["classifier_accuracy"] > 0.35  # chance is 0.25
    initial_weights = get_trainable_weights(
        create_objective("generator", tiny, dataset, tmp_path, "guan").backbone.model
    )
    torch.testing.assert_close(initial_weights, load_file(tmp_path / "knowledge" / "model.safetensors"))
    storyteller = Storyteller(tmp_path)
    assert not storyteller.takes_keywords
    assert len(storyteller.generate("Nora ran.")[0].sentences) == 5
