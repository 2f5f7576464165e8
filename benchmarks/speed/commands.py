"""Whole commands with the bundled model: beside the released version, on a first run, and on a busy machine."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.speed.measurement import measure_process, print_row
from benchmarks.speed.workload import MODEL
from cntrl.config.settings import DEFAULT_MODEL, GPT2_MODEL, ModelSettings

RELEASED_COMMIT = "4c0478f"
REPOSITORY = Path(__file__).parents[2]
STORY_PROGRAM = """
import pathlib, sys, time
import cntrl
storyteller, prompts = cntrl.Storyteller(), pathlib.Path(sys.argv[1]).read_text().splitlines()[:48]
start_time = time.process_time()
storyteller.generate(prompts)
print((time.process_time() - start_time) / len(prompts))
"""


def extract_released_version(work_directory):
    archive, released_directory = work_directory / "released.tar", work_directory / "released"
    subprocess.run(["git", "archive", "--output", archive, RELEASED_COMMIT], cwd=REPOSITORY, check=True)
    with tarfile.open(archive) as stream:
        stream.extractall(released_directory, filter="data")
    measure_process("-m", "cntrl", "generate", "It rained.", cwd=released_directory)  # fills its embedding cache
    return released_directory


def benchmark_pairs(args, work_directory):
    """Both versions run the GPT-2 model, which is the default of the released one."""

    def measure_version(name, directory, model):
        options = "--prompts", args.prompts_file.resolve(), "--n", args.prompts, "--study", work_directory / name
        systems = "--system", f"cntrl={model}", "--system", f"gpt2-zero-shot={MODEL}"
        return measure_process("-m", "evalkit", "generate-pairs", *options, *systems, cwd=directory)

    baseline = measure_version("released-study", extract_released_version(work_directory), DEFAULT_MODEL)
    result = measure_version("study", REPOSITORY, GPT2_MODEL)
    cell, baseline_cell = (run.format_cell(f"{run.processor_seconds:,.0f} CPU s") for run in (result, baseline))
    ratio = f"{baseline.processor_seconds / result.processor_seconds:.2f} times as fast"
    print_row(f"`generate-pairs`, {args.prompts} prompts", cell, f"{RELEASED_COMMIT}: {baseline_cell}", ratio)


def benchmark_story(args, work_directory):
    """Each version runs its own default model. Loading is not timed."""
    result, baseline = (
        measure_process("-c", STORY_PROGRAM, args.prompts_file.resolve(), cwd=directory)
        for directory in (REPOSITORY, extract_released_version(work_directory))
    )
    cell, baseline_cell = (run.format_cell(f"{float(run.stdout):.2f} CPU s") for run in (result, baseline))
    ratio = f"{float(result.stdout) / float(baseline.stdout):.2f} of its time"
    print_row("A story of the default model, among 48", cell, f"{RELEASED_COMMIT}: {baseline_cell}", ratio)


def benchmark_first_run(args, work_directory):
    environment = os.environ | {"CNTRL_CACHE": str(work_directory / "cache")}
    base_model = ModelSettings.load_if_present(DEFAULT_MODEL).base
    program = f"import transformers as t; t.AutoModelForCausalLM.from_pretrained({base_model!r})"
    baseline = min(measure_process("-c", program) for _ in range(2))
    first, second = (
        measure_process("-m", "cntrl", "generate", "Tom hiked up the hill.", env=environment) for _ in range(2)
    )
    ratio = f"{first.seconds / second.seconds:.2f} times as long"
    print_row("The first `cntrl generate`", first.format_cell(), f"the second: {second.format_cell()}", ratio)
    ratio = f"{second.seconds / baseline.seconds:.2f} times as long"
    print_row("One story", second.format_cell(), f"loading its base in transformers: {baseline.format_cell()}", ratio)


def benchmark_contention(args, work_directory):
    def measure_demo(name):
        commands = ["generate-pairs", "--n", args.demo_prompts], ["publish-hits", "--sandbox", "--rehearse"], ["report"]
        environment = os.environ | {"CNTRL_CACHE": str(work_directory / f"{name}-cache")}
        study_options = "--study", work_directory / name
        return sum(
            measure_process("-m", "evalkit", *command, *study_options, env=environment).seconds for command in commands
        )

    idle_seconds = measure_demo("idle")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            busy_seconds = measure_demo("busy")
        finally:
            busy_process.kill()
    print_row(
        f"The demo with {args.demo_prompts} prompts, beside a busy process",
        f"{busy_seconds:.0f} s",
        f"alone: {idle_seconds:.0f} s",
        f"{busy_seconds / idle_seconds:.2f} times as long",
    )
