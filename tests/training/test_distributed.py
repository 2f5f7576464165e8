"""Training on two ranks gives the same results as in one process."""

import json
import signal

import pytest
import torch
from safetensors.torch import load_file

from cntrl import Storyteller, prepare_data
from tests.process_groups import launch_two_ranks, run_on_two_ranks

pytestmark = pytest.mark.slow

# Validate after every step, so that each step's loss can be compared.
BUDGET_OPTIONS = ["--steps", 4, "--validations", 4, "--batch-size", 4, "--micro-batch", 1, "--learning-rate", 0.003]


@pytest.fixture(scope="module")
def data_directory(tiny, tmp_path_factory):
    """A small data set, which keeps the validation after each step cheap."""
    sources = {"knowledge": tiny / "facts.tsv", "encoder": tiny / "encoder"}
    return prepare_data(tiny / "stories.txt", **sources, limit=20, out=tmp_path_factory.mktemp("data")).directory


@pytest.fixture
def build_paper_arguments(tiny, data_directory):
    model_options = ["--preset", "paper", "--base", tiny / "base", "--ranker-base", tiny / "encoder"]
    arguments = ["train", "--data", data_directory, *model_options, *BUDGET_OPTIONS, "--json"]
    return lambda output_directory: [*arguments, "--out", output_directory]


def assert_same_losses(actual_json, expected_json, tolerance=1e-4):
    actual, expected = json.loads(actual_json), json.loads(expected_json)
    assert actual.keys() == expected.keys()
    for part in expected:
        for key in ("training_loss", "loss"):
            actual_losses, expected_losses = ([row[key] for row in run[part]["history"]] for run in (actual, expected))
            assert actual_losses == pytest.approx(expected_losses, rel=tolerance), (part, key)


@pytest.mark.parametrize("options", [["--zero", 2], ["--zero", 3, "--gradient-checkpointing"]], ids=["zero2", "zero3"])
def test_two_ranks_match_one_process_after_a_kill(options, build_paper_arguments, tmp_path, command):
    expected_json = command("cntrl", *build_paper_arguments(tmp_path / "single"), "--float32").stdout

    arguments = [*build_paper_arguments(tmp_path / "distributed"), "--float32", *options]
    killed_results = launch_two_ranks("tests.training.killed_run", *arguments)
    assert -signal.SIGKILL in [result.returncode for result in killed_results], killed_results[0].stderr
    stdout, stderr = run_on_two_ranks("cntrl", *arguments)
    assert "Resuming the keywords at step 1." in stderr

    assert_same_losses(stdout, expected_json)
    actual, expected = (load_file(tmp_path / run / "generator/model.safetensors") for run in ("distributed", "single"))
    assert actual.keys() == expected.keys()
    assert torch.cat([(actual[name] - expected[name]).flatten() for name in actual]).abs().mean() < 1e-5
    assert len(Storyteller(tmp_path / "distributed").generate("Nora ran.")[0].sentences) == 5


def test_offloading_in_the_default_precision_is_close_to_one_process(build_paper_arguments, tmp_path, command):
    expected_json = command("cntrl", *build_paper_arguments(tmp_path / "single")).stdout
    arguments = ["cntrl", *build_paper_arguments(tmp_path / "distributed")]
    stdout, _ = run_on_two_ranks(*arguments, "--zero", 3, "--offload")
    assert_same_losses(stdout, expected_json, tolerance=0.05)
    assert command(*arguments, "--local_rank=0").stdout == stdout  # a finished run accepts any rank count
    assert "different --zero" in command(*arguments, "--steps", 9, ok=False).stderr


def test_lora_training_on_two_ranks_matches_one_process(tiny, data_directory, tmp_path, command):
    arguments = ["cntrl", "train", "--data", data_directory, "--base", tiny / "base", "--float32", "--json"]
    expected_json = command(*arguments, *BUDGET_OPTIONS, "--out", tmp_path / "single").stdout
    stdout, _ = run_on_two_ranks(*arguments, *BUDGET_OPTIONS, "--out", tmp_path / "distributed", "--zero", 3)
    assert_same_losses(stdout, expected_json)
