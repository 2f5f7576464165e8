"""The command `cntrl memory`."""

from typing import Annotated

import typer

from cntrl.api.training import estimate_memory
from cntrl.cli.options import BaseOption, LoraRankOption, MicroBatchOption, ModelPresetOption
from cntrl.common.cli import JsonFlag, print_json
from cntrl.common.formatting import format_count


def memory(
    preset: ModelPresetOption = None,
    base: BaseOption = None,
    lora_rank: LoraRankOption = None,
    micro_batch: MicroBatchOption = None,
    gpus: Annotated[int, typer.Option(help="The number of GPUs per node.")] = 1,
    nodes: Annotated[int, typer.Option(help="The number of nodes.")] = 1,
    gpu_memory: Annotated[
        float | None, typer.Option(metavar="GIB", help="The memory of each GPU.", show_default="this machine's")
    ] = None,
    host_memory: Annotated[
        float | None, typer.Option(metavar="GIB", help="The memory of each node.", show_default="this machine's")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Estimate the memory for training a generator in each configuration, without loading weights.

    \b
    Example:
      cntrl memory --preset paper --base 8B --gpus 8 --gpu-memory 80 --host-memory 1024
    """
    report = estimate_memory(
        preset=preset,
        base=base,
        lora_rank=lora_rank,
        micro_batch=micro_batch,
        gpus=gpus,
        nodes=nodes,
        gpu_memory=gpu_memory,
        host_memory=host_memory,
    )
    if as_json:
        print_json(report.to_dict())
        return
    print(
        f"{report.model}: {report.parameter_count:,} parameters, {format_count(report.micro_batch, 'story')} per pass\n"
    )
    print(f"{'Options':<44}{'GiB per GPU':>12}{'GiB per host':>14}  Fits")
    for plan in report.plans:
        fits_label = "yes" if plan.fits else "no"
        print(f"{plan.options or '(none)':<44}{plan.gpu_gib:>12.1f}{plan.host_gib:>14.1f}  {fits_label}")
