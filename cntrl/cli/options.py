"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

from cntrl.config.settings import MODEL_PRESETS
from cntrl.config.sizes import SIZES

MODEL_DEFAULT = "the model's setting"


class DecodingPreset(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


ModelPreset = StrEnum("ModelPreset", {name: name for name in MODEL_PRESETS})  # type: ignore[misc]

ModelOption = Annotated[
    str,
    typer.Option(
        "--model",
        help="`default`, `cntrl-124m`, a directory from `cntrl train`, any causal language model, "
        "or a chat model as `chat:MODEL` or `openai:MODEL[@URL]`.",
    ),
]
KnowledgeOption = Annotated[
    str | None,
    typer.Option(
        "--knowledge",
        help="A file or URL of facts, such as ConceptNet; `starter` is bundled.",
        show_default=MODEL_DEFAULT,
    ),
]
SentencesOption = Annotated[int, typer.Option("--sentences", min=2, help="The story length, including the context.")]
ModelPresetOption = Annotated[
    ModelPreset | None,
    typer.Option(
        "--preset", help="`paper` is MEGATRON-CNTRL; `gpt2` and `guan` are its baselines.", show_default="default"
    ),
]
BaseOption = Annotated[
    str | None,
    typer.Option(
        "--base",
        help=f"{', '.join(SIZES)}, or any causal language model by hub name or directory.",
        show_default="124M",
    ),
]
LoraRankOption = Annotated[
    int | None, typer.Option("--lora-rank", min=0, help="0 trains every weight.", show_default="32; 0 in other presets")
]
MicroBatchOption = Annotated[
    int | None,
    typer.Option("--micro-batch", min=1, help="Maximum examples per forward pass.", show_default="the preset's"),
]
