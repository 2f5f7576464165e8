"""`evalkit generate-pairs`."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cntrl.cli.options import MODEL_DEFAULT, DecodingPreset, KnowledgeOption
from cntrl.common.cli import JsonFlag, print_json
from cntrl.common.errors import InputError
from cntrl.common.kinds import Kind
from evalkit.cli.metric_output import format_reference_scores, print_metric_differences
from evalkit.cli.options import (
    DEFAULT_STUDY,
    IdColumnOption,
    LexiconOption,
    PromptColumnOption,
    ReferenceColumnOption,
    StudyOption,
    SystemColumnOption,
    collect_columns,
    create_column_option,
)
from evalkit.study.commands import format_command

if TYPE_CHECKING:
    from evalkit.api.generation import GenerationResult


class DisplayChoice(StrEnum):
    VERBATIM = "verbatim"
    UNIFORM = "uniform"


def generate_pairs(
    study: StudyOption = DEFAULT_STUDY,
    prompts: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A prompt per line, a table, a benchmark's questions, a story file, or a file of pairs.",
            show_default="bundled",
        ),
    ] = None,
    prompt_count: Annotated[
        int | None, typer.Option("--n", "--count", help="The number of prompts to sample.", show_default="200")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the sample and the generation.", show_default="0")] = None,
    systems: Annotated[
        list[str] | None,
        typer.Option(
            "--system",
            metavar="NAME=SOURCE",
            help="SOURCE is a file of outputs or its directory, `chat:MODEL`, `openai:MODEL[@URL]`, `default`, "
            "`cntrl-124m`, a story model's directory or name, `references`, or `pkg.mod:fn`. Repeatable.",
            show_default="the bundled model and zero-shot GPT-2",
        ),
    ] = None,
    outputs: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="Add every system in a file or directory of outputs. Repeatable.", show_default=False
        ),
    ] = None,
    references: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Kind text: a reference per line, for each prompt.", show_default=False),
    ] = None,
    id_column: IdColumnOption = None,
    prompt_column: PromptColumnOption = None,
    output_column: Annotated[str | None, create_column_option("Tables: the output; may contain {system}.")] = None,
    system_column: SystemColumnOption = None,
    reference_column: ReferenceColumnOption = None,
    kind: Annotated[
        Kind | None,
        typer.Option(help="The kind of text in the study.", show_default="inferred from the sources"),
    ] = None,
    lexicon: LexiconOption = None,
    knowledge: KnowledgeOption = None,
    preset: Annotated[
        DecodingPreset | None,
        typer.Option(help="`paper` uses plain sampling, and any antonym of any sense.", show_default=MODEL_DEFAULT),
    ] = None,
    placebo_share: Annotated[
        float | None,
        typer.Option(help="The share of antonym pairs that also get a placebo, from 0 to 1.", show_default="0.2"),
    ] = None,
    antonyms_of: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="In the antonym test, the other systems continue this one's stories.",
            show_default="the first system that takes the test",
        ),
    ] = None,
    own_antonyms: Annotated[
        bool, typer.Option("--own-antonyms", help="Test each system on its own stories and keywords instead.")
    ] = False,
    variants_only: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Generate only antonym variants, for at most N stories of the study.", show_default=False
        ),
    ] = None,
    story_score: Annotated[bool, typer.Option("--story-score", help="Also store each system's story score.")] = False,
    display: Annotated[
        DisplayChoice | None,
        typer.Option(
            help="`uniform` normalizes all systems' text, so that its form does not identify them.",
            show_default="verbatim",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add each system's outputs, and their antonym variants, to a study. Run it again to add systems or prompts.

    \b
    Examples:
      evalkit generate-pairs --outputs data/mt_bench
      evalkit generate-pairs --prompts questions.jsonl --system ours=answers.jsonl --system qwen=chat:Qwen/Qwen3-8B
      evalkit generate-pairs --prompts test.csv --system ours=default --system baseline=outputs.json
      evalkit generate-pairs --system smol=chat:HuggingFaceTB/SmolLM2-360M-Instruct --variants-only 50
      evalkit generate-pairs --kind responses --prompts test.tsv --system ours=runs/ccm --system theirs=replies.txt
    """
    from evalkit.api import generation

    columns = collect_columns(
        id=id_column, prompt=prompt_column, output=output_column, system=system_column, reference=reference_column
    )
    result = generation.generate_pairs(
        study,
        systems=_parse_systems(systems or []),
        outputs=outputs or (),
        prompts=prompts,
        references=references,
        columns=columns,
        n=prompt_count,
        seed=seed,
        kind=kind,
        lexicon=lexicon,
        knowledge=knowledge,
        preset=preset.value if preset else None,
        placebo_share=placebo_share,
        antonyms_of=antonyms_of,
        own_antonyms=own_antonyms,
        variants_only=variants_only,
        story_score=story_score,
        display=display,
    )
    if as_json:
        print_json(result.to_dict())
    else:
        _print_summary(result)


def _parse_systems(arguments: Sequence[str]) -> dict[str, str]:
    """Return the sources by name. `references` is short for `references=references`."""
    sources: dict[str, str] = {}
    for argument in arguments:
        name, separator, source = (part.strip() for part in argument.partition("="))
        if not separator and argument != "references":
            raise InputError(f"--system {argument}: give a name and a source, as in `--system baseline=outputs.txt`.")
        if name in sources:
            raise InputError(f"--system {argument}: the name {name} is given twice. Give each system its own name.")
        sources[name] = source if separator else name
    return sources


def _print_summary(result: "GenerationResult") -> None:
    noun = "outputs" if result.kind == Kind.TEXT else result.kind
    for system in result.to_dict()["systems"]:
        line = f"{system['name']}: {system['stories']:,} {noun}"
        if system["without_antonym"] is not None:
            line += f", {system['without_antonym']:,} of them with no antonym"
        if system["name"].endswith("-placebo"):
            line += ", resampled with the original keyword"
        elif system.get("keyword_use") is not None:
            line += f"; the antonym appears in {system['keyword_use']:.1f}%"
            if system["keyword_chosen"] is not None:
                line += f" ({system['keyword_chosen']:.1f}% chosen, {system['keyword_forced']:.1f}% forced)"
            line += f", the keyword is gone in {system['original_gone']:.1f}%"
        print(line + format_reference_scores(result.kind, system))
    print_metric_differences(result.kind, result.differences)
    print(f"Next: {format_command('publish-hits', result.study.path, '--sandbox')}")
