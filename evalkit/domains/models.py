"""cntrl's models as systems and scorers. Importing this module imports torch."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from cntrl.api.generation import load_model
from cntrl.chat.sources import is_chat_source
from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count
from cntrl.common.kinds import Kind
from cntrl.common.progress import logger, track_progress
from cntrl.config.recurrent import RecurrentSettings
from cntrl.config.settings import DEFAULT_MODEL, ModelSettings
from cntrl.distributed import ProcessGroup
from cntrl.generation.perplexity import StoryLoss, compute_pooled_perplexity
from cntrl.generation.storyteller import GenerationState, Storyteller, split_evenly
from cntrl.models.story_score import StoryScoreModel
from cntrl.recurrent.writer import Writer
from cntrl.text.prompts import Prompt as ModelPrompt
from cntrl.text.prompts import Story
from evalkit.generation.antonyms import AntonymSelector, VariantRequest
from evalkit.generation.systems import Batch, System
from evalkit.metrics.domain import ReferenceScores
from evalkit.study.records import Output, Prompt
from evalkit.study.settings import SystemSettings

_RECURRENT_BATCH_SIZE = 100
Result = TypeVar("Result")
LengthFunction = Callable[[Prompt], int]
"""Returns the number of sentences in the finished output for a prompt."""


class TransformerSystem(System):
    """Under a distributed launcher, the batches are divided among the processes."""

    def __init__(self, model: Storyteller, settings: SystemSettings, kind: Kind, get_length: LengthFunction) -> None:
        self._model, self._settings, self._get_length = model, settings, get_length
        self._generates_stories = kind is Kind.STORIES
        self.takes_keywords = model.takes_keywords and self._generates_stories

    def generate_batches(
        self, name: str, prompts: Sequence[Prompt], selector: AntonymSelector | None, seed: int
    ) -> Iterator[Batch]:
        prompt_ids = (prompt.id for prompt in prompts)
        batches = [
            [(next(prompt_ids), state) for state in batch]
            for batch in self._model.create_batches(_convert_prompts(prompts, self._get_length), seed)
        ]
        label = f"Generating {format_count(len(prompts), 'story')} for {name}"
        return _map_batches(label, partial(self._generate_batch, name, selector), batches)

    def _generate_batch(
        self, name: str, selector: AntonymSelector | None, batch: Sequence[tuple[str, GenerationState]]
    ) -> Batch:
        """Return each prompt's original and variants. Variants branch from the original, and reuse its KV cache."""
        states = self._model.complete_states([state for _, state in batch])
        groups, requests, branches = {}, [], []
        for (prompt_id, _), state in zip(batch, states, strict=True):
            original_output = _convert_story(name, prompt_id, state.to_story())
            groups[prompt_id] = [original_output]
            for request in selector.select_variants(original_output, original_output.keywords) if selector else []:
                requests.append(request)
                branch_seed = request.suffix.removeprefix("-")
                branches.append(state.create_branch(request.change.sentence, [request.keyword], branch_seed))
        for request, story in zip(requests, self._model.generate_stories(branches), strict=True):
            groups[request.original.prompt_id].append(_convert_variant(name, request, story))
        return list(groups.values())

    def generate_variant_batches(self, name: str, requests: Sequence[VariantRequest], seed: int) -> Iterator[Batch]:
        prompts = [
            ModelPrompt(
                tuple(request.context),
                {request.change.sentence: (request.keyword,)},
                len(request.original.sentences),
                Story(request.original.sentences, request.original.keywords, request.original.knowledge),
            )
            for request in requests
        ]
        label = f"Generating {format_count(len(prompts), 'variant')} for {name}"
        remaining_requests = iter(requests)
        for stories in _map_batches(label, self._model.generate_stories, self._model.create_batches(prompts, seed)):
            yield [[_convert_variant(name, next(remaining_requests), story)] for story in stories]
        if self._model.usage:
            logger.info(f"{name}, variants: {self._model.usage}.")

    def score_references(self, references: Sequence[Sequence[str]], seed: int) -> ReferenceScores:
        """The perplexity covers a whole story, so a study of endings has none."""
        measurements: dict[str, Any] = {"parameters": self._model.parameter_count}
        if not (references and self._generates_stories):
            return ReferenceScores(measurements)
        losses = _compute_story_losses(self._model, references, seed)
        tokens = sorted(self._model.get_token_pipeline().engine.backbone.tokenizer.get_vocab())
        measurements |= {
            "perplexity": compute_pooled_perplexity(losses),
            "perplexity_signature": self._format_signature(len(losses), seed),
            "vocabulary": hashlib.sha256("\0".join(tokens).encode()).hexdigest()[:12],
        }
        return ReferenceScores(measurements, losses)

    def _format_signature(self, story_count: int, seed: int) -> str:
        signature = f"ppl:model={Path(self._model.name).name},sentences=2+,unit=subword,stories={story_count}"
        if not self.takes_keywords:
            return signature
        defaults = ModelSettings.load_if_present(self._settings.model_source) or ModelSettings()
        preset = self._settings.preset or defaults.decoding_preset
        uses_facts = self._model.pipeline.decoding.facts
        knowledge = Path(self._settings.knowledge or defaults.knowledge).name if uses_facts else "none"
        return f"{signature},keywords=sampled,preset={preset},knowledge={knowledge},seed={seed}"


class RecurrentSystem(System):
    def __init__(self, model: Writer, settings: SystemSettings, kind: Kind, get_length: LengthFunction) -> None:
        model_kind = model.settings.kind
        if model_kind.is_dialogue != kind.is_dialogue or (kind is Kind.STORIES and not model.plans_keywords):
            raise InputError(
                f"{model.name} writes {model_kind}, not {kind}. Use it with --kind {model_kind}, in a separate study."
            )
        self._model, self._kind, self._get_length = model, kind, get_length
        self._uses_sampling = None if settings.preset is None else settings.preset == "paper"

    def generate_batches(
        self, name: str, prompts: Sequence[Prompt], selector: AntonymSelector | None, seed: int
    ) -> Iterator[Batch]:
        for start in range(0, len(prompts), _RECURRENT_BATCH_SIZE):
            batch = prompts[start : start + _RECURRENT_BATCH_SIZE]
            stories = self._model.generate(_convert_prompts(batch, self._get_length), seed, self._uses_sampling)
            yield [[_convert_story(name, prompt.id, story)] for prompt, story in zip(batch, stories, strict=True)]

    def score_references(self, references: Sequence[Sequence[str]], seed: int) -> ReferenceScores:
        model, scores_stories = self._model, self._kind is Kind.STORIES
        measurements: dict[str, Any] = {"parameters": model.parameter_count, "vocabulary": model.lexicon.digest}
        if not references:
            return ReferenceScores(measurements)
        losses = [StoryLoss(*loss) for loss in model.compute_losses(references, whole_stories=scores_stories)]
        signature_parts = [
            f"ppl:model={Path(model.name).name}",
            "sentences=2+" if scores_stories else f"of={self._kind.output_noun}",
            f"unit=word,vocabulary={model.lexicon.digest},items={len(losses)}",
            "upper-bound" if model.plans_keywords else "exact",
        ]
        measurements |= {
            "perplexity": compute_pooled_perplexity(losses),
            "perplexity_signature": ",".join(signature_parts),
            "perplexity_is_bound": model.plans_keywords or None,
        }
        return ReferenceScores(measurements, losses)


def load_system(
    settings: SystemSettings, kind: Kind, get_length: LengthFunction, cache_directory: Path | None
) -> System:
    """Load the model at `settings.source`. A recurrent model ignores `settings.knowledge`, which is in its weights."""
    is_recurrent = RecurrentSettings.load_if_present(settings.source) is not None
    if kind.is_dialogue and not is_recurrent:
        raise InputError(
            f"{settings.source} is not a recurrent model, so it cannot write {kind}. Give a file or a Python function."
        )
    knowledge = None if is_recurrent else settings.knowledge
    preset = None if is_chat_source(settings.source) else settings.preset
    model = load_model(settings.model_source, knowledge=knowledge, preset=preset, cache_directory=cache_directory)
    if isinstance(model, Writer):
        return RecurrentSystem(model, settings, kind, get_length)
    return TransformerSystem(model, settings, kind, get_length)


def compute_story_scores(texts: Sequence[Sequence[str]], model: str = DEFAULT_MODEL) -> list[float | None]:
    """Return the story score of each text; `None` for one that is only a prompt, which has no errors to penalize."""
    with track_progress(f"Scoring {format_count(len(texts), 'story')}", len(texts)) as advance_progress:
        scores = StoryScoreModel(model)(texts, advance_progress)
    return [score if len(text) > 1 else None for text, score in zip(texts, scores, strict=True)]


def compute_log_perplexities(texts: Sequence[Sequence[str]], model: str) -> list[float | None]:
    """Return the nats per token of each text under a transformer `model`; `None` for one that is only a prompt."""
    storyteller = load_model(model)
    if isinstance(storyteller, Writer):
        raise InputError(f"{model} is a recurrent model. Give a transformer model for the perplexity of each story.")
    losses = _compute_story_losses(storyteller, texts, seed=0)
    return [loss.nats / loss.token_count if loss.token_count else None for loss in losses]


def _convert_prompts(prompts: Sequence[Prompt], get_length: LengthFunction) -> list[ModelPrompt]:
    return [ModelPrompt(tuple(prompt.context), length=get_length(prompt)) for prompt in prompts]


def _convert_story(name: str, prompt_id: str, story: Story) -> Output:
    return Output.from_sentences(name, prompt_id, story.sentences, story.keywords, story.knowledge)


def _convert_variant(name: str, request: VariantRequest, story: Story) -> Output:
    output = request.create_output(name, story.sentences, story.keywords, story.knowledge)
    return output.model_copy(update={"is_forced": request.change.sentence in story.forced_sentences})


def _compute_story_losses(model: Storyteller, texts: Sequence[Sequence[str]], seed: int) -> list[StoryLoss]:
    label = f"Scoring {format_count(len(texts), 'story')} under {model.name}"
    batches = split_evenly(texts, model.pipeline.max_batch_size)
    return [
        loss for losses in _map_batches(label, partial(model.compute_losses, seed=seed), batches) for loss in losses
    ]


def _map_batches(
    label: str, process_batch: Callable[[Any], list[Result]], batches: Sequence[Any]
) -> Iterator[list[Result]]:
    """Yield the results of `process_batch`, which returns one result per element of a batch."""
    with track_progress(label, sum(map(len, batches))) as advance_progress:
        for batch_results in ProcessGroup.from_environment().map_items(process_batch, batches):
            advance_progress(len(batch_results))
            yield batch_results
