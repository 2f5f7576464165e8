import dataclasses
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cntrl.common.cli import create_app, run_app
from cntrl.common.errors import InputError
from recipes.paper.profiles import MAIN_ROW, PROFILES
from recipes.paper.run import DataSources, run_recipe

app = create_app("")


class ProfileName(StrEnum):
    CPU = "cpu"
    GPU = "gpu"


@app.command()
def reproduce_paper(
    profile: ProfileName,
    train: Annotated[str, typer.Option(help="Training stories: a file, a URL or hf:NAME.")],
    valid: Annotated[str, typer.Option(help="Validation stories.")],
    test: Annotated[Path, typer.Option(help="A file of test stories.")],
    knowledge: Annotated[str, typer.Option(help="ConceptNet, as a file or URL.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output directory.")] = Path("runs/paper"),
    launcher: Annotated[str, typer.Option(help="A launcher, such as `torchrun --nproc-per-node 8`.")] = "",
    seeds: Annotated[
        int | None, typer.Option(min=1, help="The number of seeds.", show_default="1 for cpu, 3 for gpu")
    ] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="ROW", help="Omit this row. Repeatable.")] = None,
    memory_options: Annotated[
        str, typer.Option("--fitting", help="Memory options for every training run, such as `--offload`.")
    ] = "",
) -> None:
    """Reproduce MEGATRON-CNTRL's automatic evaluation. To resume an interrupted run, repeat the command.

    \b
    Example:
      python -m recipes.paper cpu --train train.csv --valid valid.csv --test test.csv --knowledge train100k.txt.gz
    """
    defaults = PROFILES[profile]
    rows = {name: row for name, row in defaults.rows.items() if name not in (skip or ())}
    for name in skip or ():
        if name not in defaults.rows or name == MAIN_ROW or any(row.source == name for row in rows.values()):
            raise InputError(f"--skip {name}: choose a row that no other depends on, from {', '.join(defaults.rows)}.")
    resolved_profile = dataclasses.replace(defaults, seed_count=seeds or defaults.seed_count, rows=rows)
    run_recipe(resolved_profile, DataSources(train, valid, test, knowledge), out.resolve(), launcher, memory_options)


if __name__ == "__main__":
    run_app(app)
