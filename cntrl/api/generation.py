"""Text generation with a transformer, chat or recurrent model. Importing this module does not import torch."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cntrl.chat.sources import ChatSource, is_chat_source
from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count
from cntrl.common.kinds import Kind
from cntrl.common.progress import console_output, logger, track_progress
from cntrl.config.recurrent import PLAN_AND_WRITE, RecurrentSettings
from cntrl.config.settings import DEFAULT_MODEL, PRESETS, ModelSettings
from cntrl.distributed import ProcessGroup
from cntrl.text.alignment import compute_prompt_id
from cntrl.text.exchanges import build_exchange
from cntrl.text.pair_files import read_exchanges
from cntrl.text.prompts import DEFAULT_SENTENCE_COUNT, Keywords, Prompt, Story
from cntrl.text.stories import read_stories

if TYPE_CHECKING:
    import pandas as pd

    from cntrl.generation.storyteller import Storyteller
    from cntrl.recurrent.writer import Writer

MAX_CANDIDATES = 64


@dataclass(frozen=True)
class GeneratedText:
    """One output of `generate_texts`.

    Attributes:
        system: `cntrl` for the bundled model, otherwise the last component of the model's path or name.
        prompt_id: A hash of the prompt, which matches outputs of different systems.
        story: The sentences, starting with the context, and the keywords and facts of each.
        text: The whole story or, for a model that generates one response or ending, only that.
    """

    system: str
    prompt_id: str
    story: Story
    text: str

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `cntrl generate --json` prints."""
        identifiers = {"id": f"{self.system}:{self.prompt_id}", "system": self.system, "prompt_id": self.prompt_id}
        return identifiers | dataclasses.asdict(self.story)


@dataclass(frozen=True, repr=False)
class GenerationResult:
    """The result of `generate_texts`.

    Attributes:
        outputs: One output per prompt, in the order of the prompts.
    """

    outputs: tuple[GeneratedText, ...]

    @property
    def stories(self) -> list[Story]:
        """The `story` of each output."""
        return [output.story for output in self.outputs]

    @property
    def table(self) -> "pd.DataFrame":
        """A row per output, with the keys of `GeneratedText.to_dict` and `text` as columns."""
        import pandas as pd

        return pd.DataFrame([output.to_dict() | {"text": output.text} for output in self.outputs])

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the objects that `cntrl generate --prompts FILE --json` prints."""
        return [output.to_dict() for output in self.outputs]

    def __repr__(self) -> str:
        return f"<GenerationResult: {format_count(len(self.outputs), 'output')}>"

    def _repr_html_(self) -> str:
        return self.table.filter(["text", "keywords"]).to_html(max_rows=20)


def load_model(
    model: str | PathLike[str] = DEFAULT_MODEL,
    *,
    knowledge: str | PathLike[str] | None = None,
    preset: str | None = None,
    candidates: int | None = None,
    cache_directory: str | PathLike[str] | None = None,
    verbose: bool = False,
) -> "Storyteller | Writer":
    """Load a transformer or chat model as a `Storyteller`, or a recurrent model as a `Writer`.

    Args:
        model: `default` or `cntrl-124m` (the bundled models), a directory from `cntrl train`, any causal language
            model, or a chat model as `chat:MODEL` or `openai:MODEL[@URL]`.
        knowledge: A file or URL of facts, or `starter`. Defaults to the model's knowledge base.
        preset: The decoding preset, `default` or `paper`. Defaults to the model's. A `Writer` stores no decoding
            settings: pass `sample` to its `generate` method. A chat model has no presets.
        candidates: The number of candidates per sentence, from 1 to 64. Defaults to the preset's, and to 1 for a
            chat model.
        cache_directory: Where a chat model's responses are stored. Defaults to a directory in cntrl's cache.
        verbose: Show progress on standard error.

    Returns:
        The loaded model. Both classes have `name`, `parameter_count`, `generate` and `compute_losses`.

    Raises:
        InputError: The model cannot be loaded, an argument is out of range, `knowledge` or `candidates` is given
            for a recurrent model, or `preset` is given for a chat model.

    Example:
        >>> storyteller = load_model("runs/model", preset="paper")
    """
    model = fspath(model)
    if preset is not None and preset not in PRESETS:
        raise InputError(f"There is no decoding preset {preset!r}. Use {' or '.join(PRESETS)}.")
    if candidates is not None and not 1 <= candidates <= MAX_CANDIDATES:
        raise InputError(f"`candidates` must be from 1 to {MAX_CANDIDATES}, not {candidates}.")
    if preset and is_chat_source(model):
        raise InputError(
            "A chat model has no decoding presets. Remove --preset; to set its temperature, append "
            "`,temperature=0.5` to the model."
        )
    if _load_recurrent_settings(model):
        if knowledge or candidates:
            raise InputError(
                f"{model} is a recurrent model, which has its knowledge built in and writes no candidates."
            )
        from cntrl.recurrent.writer import Writer

        return Writer(model)
    from cntrl.generation.pipelines.chat import CHAT_DECODING
    from cntrl.generation.storyteller import Storyteller

    if is_chat_source(model):
        decoding = CHAT_DECODING
    else:
        settings = ModelSettings.load_if_present(model) or ModelSettings()
        decoding = settings.get_decoding(preset, has_knowledge=bool(knowledge))
    decoding = dataclasses.replace(decoding, candidates=candidates or decoding.candidates)
    with console_output(verbose), ProcessGroup.from_environment().main_process_first():
        knowledge, cache_directory = (None if path is None else fspath(path) for path in (knowledge, cache_directory))
        return Storyteller(model, knowledge, decoding, cache_directory=cache_directory)


def generate_texts(
    prompts: str | Sequence[str | Sequence[str]] | None = None,
    *,
    prompts_file: str | PathLike[str] | None = None,
    keywords: Keywords | None = None,
    model: str | PathLike[str] = DEFAULT_MODEL,
    knowledge: str | PathLike[str] | None = None,
    sentences: int = DEFAULT_SENTENCE_COUNT,
    preset: str | None = None,
    candidates: int | None = None,
    seed: int = 0,
    on_output: Callable[[GeneratedText], None] | None = None,
    verbose: bool = False,
) -> GenerationResult:
    """Continue stories or answer posts, as `cntrl generate` does. Under a launcher, the ranks share the batches.

    Args:
        prompts: One context, or a sequence of contexts, each a text or a list of sentences.
        prompts_file: A file of prompts, instead of `prompts`. Only the first sentence of each story is used.
        keywords: Keywords for every story by 1-based sentence number, such as `{2: "bottom"}`.
        model: See `load_model`.
        knowledge: See `load_model`.
        sentences: The story length, including the context.
        preset: `paper` selects plain top-k sampling. `default` selects the full decoding for a transformer model, and
            greedy decoding for a recurrent one. Defaults to the model's preset.
        candidates: See `load_model`.
        seed: With a story's context, it determines that story's random numbers.
        on_output: Called with each output as soon as its batch is complete.
        verbose: Show progress on standard error.

    Returns:
        The outputs, in the order of the prompts.

    Raises:
        InputError: Not exactly one of `prompts` and `prompts_file` is given, a prompt or keyword is invalid, or
            `load_model` fails.

    Example:
        >>> result = generate_texts("Tom hiked up the hill.", keywords={2: "bottom"}, seed=1)
        >>> print(result.stories[0])
    """
    if (prompts is None) == (prompts_file is None):
        raise InputError("Give either `prompts` or `prompts_file`.")
    model = fspath(model)
    system_name, recurrent_settings = _get_system_name(model), _load_recurrent_settings(model)
    reply_kind = recurrent_settings.kind if recurrent_settings and recurrent_settings.preset != PLAN_AND_WRITE else None
    if reply_kind and (keywords or sentences != DEFAULT_SENTENCE_COUNT):
        raise InputError(f"This model writes one {reply_kind.output_noun}. Leave --keywords and --sentences out.")
    outputs = []
    with console_output(verbose):
        contexts = _collect_contexts(prompts, prompts_file, reply_kind)
        if reply_kind:
            parsed_prompts = [Prompt(tuple(context), length=len(context) + 1) for context in contexts]
        else:
            parsed_prompts = [Prompt.of(context, keywords, sentences) for context in contexts]
        loaded_model = load_model(model, knowledge=knowledge, preset=preset, candidates=candidates)
        for story in _generate_stories(loaded_model, parsed_prompts, preset, seed):
            prompt_id = compute_prompt_id(" ".join(story.sentences[: -1 if reply_kind else 1]))
            outputs.append(
                GeneratedText(system_name, prompt_id, story, story.sentences[-1] if reply_kind else str(story))
            )
            if on_output:
                on_output(outputs[-1])
    return GenerationResult(tuple(outputs))


def _get_system_name(model: str) -> str:
    if model == DEFAULT_MODEL:
        return "cntrl"
    return Path(ChatSource.from_string(model).model if is_chat_source(model) else model).name


def _load_recurrent_settings(model: str) -> RecurrentSettings | None:
    """A chat source is not a path, and may exceed the maximum length of a file name."""
    return None if is_chat_source(model) else RecurrentSettings.load_if_present(model)


def _collect_contexts(
    prompts: str | Sequence[str | Sequence[str]] | None, path: str | PathLike[str] | None, reply_kind: Kind | None
) -> Sequence[str | Sequence[str]]:
    """Return the contexts in `prompts` or `path`. With `reply_kind`, each is a validated list of sentences."""
    if path is not None:
        if reply_kind:
            return [exchange.context for exchange in read_exchanges(Path(path), reply_kind)]
        return [record.sentences[:1] for record in read_stories(Path(path))]
    contexts = [prompts] if isinstance(prompts, str) else [] if prompts is None else list(prompts)
    if reply_kind:
        texts = (context if isinstance(context, str) else list(context) for context in contexts)
        return [build_exchange(text, "", reply_kind, "The prompt").context for text in texts]
    return contexts


def _generate_stories(
    model: "Storyteller | Writer", prompts: Sequence[Prompt], preset: str | None, seed: int
) -> Iterator[Story]:
    from cntrl.generation.storyteller import Storyteller

    if not isinstance(model, Storyteller):
        yield from model.generate(prompts, seed, sample=preset == "paper" if preset else None)
        return
    process_group = ProcessGroup.from_environment()
    with track_progress("Writing", len(prompts)) as advance_progress:
        for stories in process_group.map_items(model.generate_stories, model.create_batches(prompts, seed)):
            yield from stories
            advance_progress(len(stories))
    if model.usage:
        logger.info(f"{model.name}: {model.usage}.")
