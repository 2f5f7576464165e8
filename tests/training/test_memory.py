import json
from dataclasses import replace

import pytest

from cntrl.api.training import estimate_memory
from cntrl.config.settings import MODEL_PRESETS
from cntrl.config.sizes import RANKER_SIZES, SIZES
from cntrl.training import transformer_plan
from cntrl.training.components import get_components
from cntrl.training.config import ParallelConfig
from cntrl.training.memory import GIB, MachineSpec, MemoryEstimator, create_meta_model
from cntrl.training.zero import import_deepspeed

pytestmark = pytest.mark.slow

PUBLISHED_MILLIONS_OF_PARAMETERS = {
    "82M": 82,
    "124M": 124,
    "355M": 355,
    "774M": 774,
    "1.5B": 1558,
    "2B": 1720,
    "8B": 8200,
    "110M": 110,
    "336M": 336,
}


@pytest.mark.parametrize(("size", "expected_millions"), PUBLISHED_MILLIONS_OF_PARAMETERS.items())
def test_meta_model_has_the_published_parameter_count(size, expected_millions):
    model = create_meta_model((SIZES | RANKER_SIZES)[size].checkpoint, is_causal=size in SIZES)
    assert all(parameter.is_meta for parameter in model.parameters())
    assert model.num_parameters() / 1e6 == pytest.approx(expected_millions, rel=0.005)


@pytest.mark.parametrize("zero_stage", [2, 3])
def test_model_state_estimate_matches_deepspeed(zero_stage):
    settings = replace(MODEL_PRESETS["paper"], base=SIZES["8B"].checkpoint)
    zero, estimator = import_deepspeed().runtime.zero, MemoryEstimator(get_components(settings)["generator"], settings)
    arguments = {"total_params": estimator.parameter_count, "num_gpus_per_node": 8, "cpu_offload": False}
    if zero_stage == 2:
        expected = zero.stage_1_and_2.estimate_zero2_model_states_mem_needs(**arguments)[1]
    else:
        expected = zero.stage3.estimate_zero3_model_states_mem_needs(
            **arguments, largest_layer_params=151_936 * 4096, cpu_offload_params=False
        )[1]
    device_bytes, _ = estimator.estimate_model_states(ParallelConfig(zero_stage), world_size=8, item_size=2)
    assert device_bytes == pytest.approx(expected, rel=0.03)


def test_oversized_run_is_rejected_with_options_that_fit(tiny, tmp_path, command, monkeypatch):
    monkeypatch.setattr(transformer_plan, "detect_machine", lambda *_: MachineSpec(80 * GIB, 256 * GIB))
    options = ["--data", tiny / "data", "--out", tmp_path / "model", "--preset", "paper", "--base", "8b"]
    assert "It would fit with --zero 2 --offload" in command("cntrl", "train", *options, ok=False).stderr
    assert not (tmp_path / "model").exists()


def test_memory_report_shows_that_sharding_makes_a_model_fit(command, capsys):
    report = estimate_memory(preset="paper", base="8B", gpus=8, gpu_memory=40, host_memory=1024)
    assert capsys.readouterr() == ("", "")
    fits_by_options = report.table.set_index("options")["fits"]
    assert not fits_by_options["--zero 2"]
    assert fits_by_options["--zero 3 --gradient-checkpointing"]
    assert "<td>--zero 2</td>" in report._repr_html_()

    arguments = ["cntrl", "memory", "--preset", "paper", "--base", "8B", "--gpus", 8]
    arguments += ["--gpu-memory", 40, "--host-memory", 1024]
    assert json.loads(command(*arguments, "--json").stdout) == report.to_dict()
    assert "8,190,735,360 parameters" in command(*arguments).stdout
