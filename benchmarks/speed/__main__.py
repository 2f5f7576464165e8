"""Benchmark each workload against its baseline, and print the Markdown rows of docs/performance.md.

make bench ARGS="--data DIRECTORY --openvino ENVIRONMENT"
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.speed.commands import benchmark_contention, benchmark_first_run, benchmark_pairs, benchmark_story
from benchmarks.speed.measurement import measure_fastest, measure_process, print_row
from benchmarks.speed.scaling import benchmark_scaling
from benchmarks.speed.workload import MODEL
from cntrl.config.settings import BUNDLED_DIRECTORY

STORIES_DIRECTORY = "data/rocstories"
CONCEPTNET_FILE = "data/conceptnet/triples_merged.tsv.gz"
RELEASED_STORIES_FILE = f"{STORIES_DIRECTORY}/megatron_cntrl_124m_outputs.json"


def benchmark_generation(args, work_directory):
    def measure_throughput(*arguments, **options):
        measurement = measure_process("-m", "benchmarks.speed.generation", *arguments, **options)
        return measurement.value, measurement.format_cell(f"{measurement.value:.2f} stories/s")

    throughput, cell = measure_throughput("cntrl")
    baselines = {"transformers, cache reused": measure_throughput("transformers")}
    if args.openvino:
        python, weights = args.openvino / "bin/python", args.openvino / "gpt2-int8"
        if not weights.exists():
            export_arguments = ["export", "openvino", "-m", MODEL, "--weight-format", "int8", weights]
            measure_process(args.openvino / "bin/optimum-cli", *export_arguments, python=python)
        baselines["OpenVINO GenAI, int8"] = measure_throughput("openvino", weights, python=python)
    for name, (baseline_throughput, baseline_cell) in baselines.items():
        speedup = throughput / baseline_throughput
        print_row("Generation", cell, f"{name}: {baseline_cell}", f"{speedup:.2f} times as fast")
    divergence = measure_process("-m", "benchmarks.speed.generation", "divergence").value
    print_row("Generation, KL from float32", f"{divergence:.4f}", "", "")


def benchmark_training(args, work_directory):
    stories_file, data_directory = args.data / STORIES_DIRECTORY / "official_layout_sample.csv", work_directory / "data"
    measure_process("-m", "cntrl", "prepare", stories_file, "--out", data_directory)
    result, baseline = (
        measure_process("-m", "benchmarks.speed.training", name, data_directory) for name in ("cntrl", "trainer")
    )
    assert result.metrics["trainable"] == baseline.metrics["trainable"]
    cell, baseline_cell = (run.format_cell(f"{run.value:.0f} tokens/s") for run in (result, baseline))
    print_row("Training", cell, f"Trainer: {baseline_cell}", f"{result.value / baseline.value:.2f} times as fast")


def benchmark_retrieval(args, work_directory):
    measure_process("-m", "cntrl", "generate", "It rained.", "--knowledge", args.data / CONCEPTNET_FILE)
    result = measure_process("-m", "benchmarks.speed.profiling", "retrieval", args.data / CONCEPTNET_FILE)
    print_row(
        "Retrieval and ranking",
        result.format_cell(f"opens in {result.metrics['open']:.2f} s"),
        f"all of generation: {result.metrics['generate']:.1f} s",
        f"{result.value:.1f}% of it",
    )


def benchmark_preparation(args, work_directory):
    options = ["--knowledge", args.data / CONCEPTNET_FILE, "--out", work_directory / "prepared"]
    stories_file = args.data / STORIES_DIRECTORY / "train.csv.gz"
    result = measure_process("-m", "benchmarks.speed.profiling", "embedding", stories_file, *options)
    ratio = f"{result.seconds / result.value:.2f} times as long"
    baseline_cell = f"its embedding alone: {result.value:.0f} s"
    print_row("`cntrl prepare`, 55,485 stories", result.format_cell(), baseline_cell, ratio)


def benchmark_startup(args, work_directory):
    study_options = ["--study", work_directory / "paper-sized"]
    system_options = ["--system", "human=references", "--system", f"released={args.data / RELEASED_STORIES_FILE}"]
    prompts_file = args.data / STORIES_DIRECTORY / "test.csv.gz"
    measure_process("-m", "evalkit", "generate-pairs", *study_options, "--prompts", prompts_file, *system_options)
    measure_process("-m", "evalkit", "publish-hits", *study_options, "--sandbox", "--rehearse")
    baseline = measure_fastest("-c", "from transformers import GPT2LMHeadModel")
    commands = {
        "`metrics`, 4,909 stories": ["metrics", args.data / RELEASED_STORIES_FILE],
        "`report`, 4,000 votes": ["report", *study_options],
        "`--help`": ["--help"],
    }
    for name, arguments in commands.items():
        result = measure_fastest("-m", "evalkit", *arguments)
        ratio = f"{result.seconds / baseline.seconds:.2f} of its time"
        print_row(name, result.format_cell(), f"importing a model class: {baseline.format_cell()}", ratio)


BENCHMARKS = {
    "generation": benchmark_generation,
    "pairs": benchmark_pairs,
    "story": benchmark_story,
    "first-run": benchmark_first_run,
    "contention": benchmark_contention,
    "training": benchmark_training,
    "retrieval": benchmark_retrieval,
    "prepare": benchmark_preparation,
    "startup": benchmark_startup,
    "scaling": benchmark_scaling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--data", type=Path, default=os.environ.get("EVALKIT_TEST_DATA"), help="the research data")
    parser.add_argument("--openvino", type=Path, help="a virtual environment with openvino-genai and optimum-intel")
    parser.add_argument("--prompts", type=int, default=200, help="the number of prompts of `pairs`")
    parser.add_argument("--demo-prompts", type=int, default=20, help="the number of prompts of `contention`")
    parser.add_argument("--prompts-file", type=Path, default=BUNDLED_DIRECTORY / "prompts.txt", help="one per line")
    parser.add_argument("--keep", type=Path, help="a directory to copy each benchmark's files to")
    args = parser.parse_args()
    processor = measure_process("-c", "import torch; print(torch.cpu.get_capabilities()['cpu_name'])").stdout.strip()
    print_row(f"Workload, on {processor}", "cntrl-evalkit", "Baseline", "Result")
    print_row(*["---"] * 4)
    for name in args.benchmarks or BENCHMARKS:
        if args.data or name in ("generation", "pairs", "story", "first-run", "contention"):
            with tempfile.TemporaryDirectory() as work_directory:
                BENCHMARKS[name](args, Path(work_directory))
                if args.keep:
                    shutil.copytree(work_directory, args.keep / name)
        else:
            print_row(name, "not run: needs --data", "", "")


if __name__ == "__main__":
    main()
