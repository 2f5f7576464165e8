"""Runs a command on two ranks over loopback, with the environment that a launcher would set."""

import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

# Ranks are forked from a server process that imports these once, which saves several seconds per rank.
_PRELOADED_MODULES = [
    "cntrl.cli",
    "cntrl.training.trainer",
    "sentence_transformers",
    "torch._inductor.compile_fx",  # DeepSpeed imports it when it builds an optimizer
    "transformers.models.bert.modeling_bert",
    "transformers.models.gpt2.modeling_gpt2",
]


def _run_rank(arguments, environment, stdout_path, stderr_path):
    import torch

    torch.set_num_threads(1)
    os.environ.update(environment)
    for stream, path in ((sys.stdout, stdout_path), (sys.stderr, stderr_path)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__")


def launch_two_ranks(*arguments):
    """Run the equivalent of `python -m ARGUMENTS` as ranks 0 and 1, and return their `CompletedProcess` objects."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared_environment = os.environ | {
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    context, arguments = multiprocessing.get_context("forkserver"), list(map(str, arguments))
    context.set_forkserver_preload(_PRELOADED_MODULES)
    with tempfile.TemporaryDirectory() as directory:
        output_paths = [[Path(directory, f"{rank}.{name}") for name in ("stdout", "stderr")] for rank in range(2)]
        processes = []
        try:
            for rank, paths in enumerate(output_paths):
                environment = shared_environment | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
                process = context.Process(target=_run_rank, args=(arguments, environment, *paths))
                process.start()
                processes.append(process)
            for process in processes:
                process.join()
        finally:
            for process in processes:
                process.kill()
        return [
            subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in paths))
            for process, paths in zip(processes, output_paths, strict=True)
        ]


def run_on_two_ranks(*arguments):
    """Assert that both ranks succeed and that only rank 0 prints. Return its standard output and standard error."""
    main_result, worker_result = launch_two_ranks(*arguments)
    assert (main_result.returncode, worker_result.returncode) == (0, 0), main_result.stderr + worker_result.stderr
    assert not worker_result.stdout
    return main_result.stdout, main_result.stderr
