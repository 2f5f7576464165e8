"""The commands `cntrl prepare` and `cntrl train`."""

from pathlib import Path
from typing import Annotated

import typer

from cntrl.api.training import DEFAULT_DATA_DIRECTORY, DEFAULT_MODEL_DIRECTORY, prepare_data, train_model
from cntrl.cli.options import BaseOption, LoraRankOption, MicroBatchOption
from cntrl.common.cache import STARTER_SOURCE
from cntrl.common.cli import JsonFlag, print_json
from cntrl.common.kinds import Kind
from cntrl.config.recurrent import DEFAULT_VOCABULARY_SIZE, RECURRENT_PRESETS, RecurrentSettings
from cntrl.config.settings import ModelSettings
from cntrl.config.sizes import RANKER_SIZES

_PRESET_DEFAULT = "from the preset"


def prepare(
    stories: Annotated[
        list[str], typer.Argument(help="Stories or pairs: files, URLs, or hf:NAME[:SPLIT] for a Hugging Face data set.")
    ],
    valid: Annotated[
        str | None, typer.Option(help="The validation data.", show_default="5% of the training data")
    ] = None,
    kind: Annotated[
        Kind,
        typer.Option(help="All kinds but `stories` are for the recurrent presets. `questions` are responses with `?`."),
    ] = Kind.STORIES,
    knowledge: Annotated[
        list[str] | None,
        typer.Option(help="A file or URL of facts. Repeat it to train with several.", show_default=STARTER_SOURCE),
    ] = None,
    encoder: Annotated[
        str, typer.Option(help="The sentence-transformers model for pseudo-labels.")
    ] = ModelSettings.encoder,
    vocabulary: Annotated[
        int | None,
        typer.Option(
            help="The maximum vocabulary size of a recurrent model.", show_default=str(DEFAULT_VOCABULARY_SIZE)
        ),
    ] = None,
    limit: Annotated[int | None, typer.Option(help="Sample this many training examples.", show_default="all")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output directory.")] = DEFAULT_DATA_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    """Prepare training data: keywords and facts for stories, or a vocabulary and word graphs for recurrent models.

    \b
    Examples:
      cntrl prepare train.csv --valid valid.csv --knowledge conceptnet.tsv --knowledge starter
      cntrl prepare pairs.tsv --kind responses --knowledge conceptnet.tsv
    """
    counts = prepare_data(
        stories,
        valid=valid,
        kind=kind,
        knowledge=knowledge,
        encoder=encoder,
        vocabulary=vocabulary,
        limit=limit,
        out=out,
    ).to_dict()
    if as_json:
        print_json(counts)
        return
    print(f"{counts['train']:,} training and {counts['valid']:,} validation {kind}, {counts['facts']:,} facts: {out}")
    if counts["dropped_as_in_valid"]:
        print(f"Dropped {counts['dropped_as_in_valid']:,} training {kind} that are also validation {kind}.")
    if counts.get("dropped_as_too_long"):
        print(f"Dropped {counts['dropped_as_too_long']:,} training {kind} that are too long.")
    print(f"Next: cntrl train --data {out}" + ("" if kind is Kind.STORIES else " --preset seq2seq"))


def train(
    data: Annotated[Path, typer.Option(metavar="DIR", help="The output of `cntrl prepare`.")] = DEFAULT_DATA_DIRECTORY,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model directory.")] = DEFAULT_MODEL_DIRECTORY,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="`paper` is MEGATRON-CNTRL; `gpt2` and `guan` are its baselines. "
            f"Recurrent presets: {', '.join(RECURRENT_PRESETS)}.",
            show_default="default",
        ),
    ] = None,
    base: BaseOption = None,
    keyword_base: Annotated[
        str | None, typer.Option(help="The base model of the paper preset's keyword predictor.", show_default="--base")
    ] = None,
    ranker_base: Annotated[
        str | None,
        typer.Option(help=f"The paper preset's BERT: {', '.join(RANKER_SIZES)}, or a model name.", show_default="336M"),
    ] = None,
    scorer_base: Annotated[
        str | None, typer.Option(help="The scorer's pretrained encoder.", show_default=ModelSettings.scorer)
    ] = None,
    planning: Annotated[
        str | None,
        typer.Option(metavar="[dynamic|static]", help="The paper preset's keyword planning.", show_default="dynamic"),
    ] = None,
    without_knowledge: Annotated[
        bool, typer.Option("--without-knowledge", help="Give the paper preset's generator keywords instead of facts.")
    ] = False,
    lora_rank: LoraRankOption = None,
    width: Annotated[
        int | None, typer.Option(help="A recurrent model's hidden size.", show_default=str(RecurrentSettings.width))
    ] = None,
    layers: Annotated[
        int | None, typer.Option(help="A recurrent model's layer count.", show_default=str(RecurrentSettings.layers))
    ] = None,
    from_model: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Reuse this model's parts if their settings match.")
    ] = None,
    parts: Annotated[
        list[str] | None,
        typer.Option("--part", help="Train only this part. Repeatable.", show_default="all but the scorer"),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="The maximum number of steps for each part.")] = None,
    epochs: Annotated[
        float | None, typer.Option(help="The number of epochs for each part.", show_default=_PRESET_DEFAULT)
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="The total time for all parts, across restarts.")] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="Examples per step, over all ranks.", show_default=_PRESET_DEFAULT)
    ] = None,
    micro_batch: MicroBatchOption = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="The peak learning rate.", show_default=_PRESET_DEFAULT)
    ] = None,
    validations: Annotated[
        int | None, typer.Option(help="The number of validations over the budget.", show_default=_PRESET_DEFAULT)
    ] = None,
    zero: Annotated[
        int | None, typer.Option(help="DeepSpeed's ZeRO stage, 2 or 3.", show_default="2 with multiple ranks")
    ] = None,
    offload: Annotated[bool, typer.Option("--offload", help="Keep ZeRO's sharded state in host memory.")] = False,
    gradient_checkpointing: Annotated[
        bool, typer.Option("--gradient-checkpointing", help="Recompute activations instead of storing them.")
    ] = False,
    float32: Annotated[bool, typer.Option("--float32", help="Disable bfloat16.")] = False,
    memory_check: Annotated[bool, typer.Option(help="Reject a run that is estimated to exceed memory.")] = True,
    seed: Annotated[int, typer.Option(help="The seed for initialization, batch order and dropout.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Train a model's parts. To resume an interrupted run, repeat the command.

    \b
    Examples:
      cntrl train --data runs/data --out runs/model --minutes 60
      torchrun --nproc-per-node 8 -m cntrl train --preset paper --base 8B --keyword-base 2B --zero 3
      cntrl train --preset ccm --data runs/dialogue --out runs/ccm
    """
    result = train_model(
        data,
        out=out,
        preset=preset,
        base=base,
        keyword_base=keyword_base,
        ranker_base=ranker_base,
        scorer_base=scorer_base,
        planning=planning,
        without_knowledge=without_knowledge,
        lora_rank=lora_rank,
        width=width,
        layers=layers,
        from_model=from_model,
        parts=parts or (),
        steps=steps,
        epochs=epochs,
        minutes=minutes,
        batch_size=batch_size,
        micro_batch=micro_batch,
        learning_rate=learning_rate,
        validations=validations,
        zero=zero,
        offload=offload,
        gradient_checkpointing=gradient_checkpointing,
        float32=float32,
        memory_check=memory_check,
        seed=seed,
    )
    if as_json:
        print_json(result.to_dict())
        return
    for part, record in result.records.items():
        print(f"{part}: " + ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in record["best"].items()))
    is_dialogue = (recurrent_settings := RecurrentSettings.load_if_present(out)) and recurrent_settings.kind.is_dialogue
    print(f'Next: cntrl generate "{"I lost my keys." if is_dialogue else "Tom hiked up the hill."}" --model {out}')
