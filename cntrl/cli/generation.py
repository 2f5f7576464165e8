"""`cntrl generate` and `cntrl steer`."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from cntrl.cli.options import MODEL_DEFAULT, DecodingPreset, KnowledgeOption, ModelOption, SentencesOption
from cntrl.common.cli import JsonFlag, print_json
from cntrl.common.errors import InputError
from cntrl.common.progress import track_progress
from cntrl.config.settings import DEFAULT_MODEL
from cntrl.text.prompts import DEFAULT_SENTENCE_COUNT, Prompt


def generate(
    context: Annotated[str | None, typer.Argument(help="The story's first one to four sentences, or a post.")] = None,
    keywords: Annotated[
        list[str] | None, typer.Option(metavar="N=WORD[,WORD]", help="Keywords for sentence N. Repeatable.")
    ] = None,
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Continue the first sentence of each line or story.")
    ] = None,
    model: ModelOption = DEFAULT_MODEL,
    knowledge: KnowledgeOption = None,
    sentences: SentencesOption = DEFAULT_SENTENCE_COUNT,
    preset: Annotated[
        DecodingPreset | None, typer.Option(help="`paper` is plain top-k sampling.", show_default=MODEL_DEFAULT)
    ] = None,
    candidates: Annotated[int | None, typer.Option(min=1, max=64, help="Candidates sampled per sentence.")] = None,
    seed: int = 0,
    as_json: JsonFlag = False,
) -> None:
    """Continue a story, or answer a post. With --prompts and --json, print a JSON object per line.

    \b
    Example:
      cntrl generate "Tom hiked up the hill." --keywords 2=bottom
      cntrl generate "Tom hiked up the hill." --model chat:HuggingFaceTB/SmolLM2-360M-Instruct
    """
    from cntrl.api.generation import GeneratedText, generate_texts

    def print_output(output: GeneratedText) -> None:
        if not as_json:
            print(output.text)
        elif prompts:
            print(json.dumps(output.to_dict()))
        else:
            print_json(output.to_dict())

    if (context is None) == (prompts is None):
        raise InputError('Give either a context, as in `cntrl generate "Tom hiked up the hill."`, or --prompts FILE.')
    generate_texts(
        context,
        prompts_file=prompts,
        keywords=_parse_keyword_options(keywords or []),
        model=model,
        knowledge=knowledge,
        sentences=sentences,
        preset=preset,
        candidates=candidates,
        seed=seed,
        on_output=print_output,
    )


def steer(
    context: Annotated[str | None, typer.Argument(help="The story's beginning.", show_default="ask")] = None,
    model: ModelOption = DEFAULT_MODEL,
    knowledge: KnowledgeOption = None,
    sentences: SentencesOption = DEFAULT_SENTENCE_COUNT,
    seed: int = 0,
) -> None:
    """Write a story sentence by sentence: accept each, replace its keywords, regenerate it or go back.

    \b
    Example:
      cntrl steer "Tom hiked up the hill."
    """
    from cntrl.common.console import EscapingConsole

    prompt = Prompt.of(context or typer.prompt("First sentence", err=True), length=sentences)
    with track_progress("Loading the model", None):
        from cntrl.cli.steering import steer_story
        from cntrl.generation.storyteller import Storyteller

        storyteller = Storyteller(model, knowledge)
    storyteller.require_keywords()
    print(steer_story(storyteller, prompt, seed, EscapingConsole(stderr=True)))


def _parse_keyword_options(options: list[str]) -> dict[int, list[str]]:
    """Parse the values of --keywords, each of which holds one or more `N=WORD[,WORD]` groups."""
    keywords: dict[int, list[str]] = {}
    for option in options:
        if not re.fullmatch(r"\s*\d+\s*=.*", option):
            raise InputError(f"--keywords {option}: give the sentence's number too, as in `--keywords 2=bottom`.")
        for sentence_number, words in re.findall(r"(\d+)\s*=(.*?)(?=[\s,;]+\d+\s*=|$)", option):
            keywords.setdefault(int(sentence_number), []).extend(words.split(","))
    return keywords
