"""What the domains of stories and replies share: matching of prompts, and access to cntrl's models."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cntrl.common.kinds import Kind
from cntrl.text.sentences import split_text, trim_sentences
from cntrl.text.tokens import replace_surrogates, tokenize
from evalkit.domains.matching import match_contexts
from evalkit.generation.domain import SentenceDomain
from evalkit.generation.systems import System
from evalkit.study.records import Output, Prompt
from evalkit.study.settings import SystemSettings


class BaseDomain(SentenceDomain):
    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self.name, self.prompt_noun, self.output_noun = kind.value, kind.prompt_noun, kind.output_noun

    def align_outputs(self, outputs: Mapping[str, Output], prompts: Mapping[str, Prompt]) -> dict[str, Output]:
        matches = match_contexts(
            {prompt_id: prompt.context for prompt_id, prompt in prompts.items()},
            {key: self.extract_prompt(output).context for key, output in outputs.items()},
            {key: output.sentences for key, output in outputs.items() if self._kind is Kind.STORIES},
        )
        return {prompt_id: outputs[key] for prompt_id, key in matches.items()}

    def parse_continuation(self, context: list[str], texts: list[str]) -> list[str]:
        texts = list(map(replace_surrogates, texts))
        sentences = split_text(texts[0]) if len(texts) == 1 else trim_sentences(texts)
        repeats_context = list(map(tokenize, sentences[: len(context)])) == list(map(tokenize, context))
        return sentences[len(context) :] if repeats_context else sentences

    def load_model(self, settings: SystemSettings, cache_directory: Path | None = None) -> System:
        from evalkit.domains.models import load_system  # imports torch

        return load_system(settings, self._kind, self.get_expected_length, cache_directory)

    def compute_story_scores(self, outputs: Sequence[Output], scorer: str) -> list[float | None]:
        from evalkit.domains.models import compute_story_scores  # imports torch

        return compute_story_scores([output.sentences for output in outputs], scorer)
