"""A chat model as a system: `chat:MODEL` or `openai:MODEL[@URL]`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cntrl.chat.client import ChatClient
from cntrl.chat.records import ChatRequest, ChatResponse
from cntrl.chat.sources import ChatSource
from cntrl.common.formatting import format_count
from cntrl.common.progress import logger
from evalkit.generation.antonyms import AntonymSelector, VariantRequest
from evalkit.generation.domain import GenerationDomain, SentenceDomain
from evalkit.generation.functions import list_keyword_candidates
from evalkit.generation.layouts.special_tokens import strip_special_tokens
from evalkit.generation.systems import Batch, System
from evalkit.study.records import Output, Prompt
from evalkit.study.settings import SystemSettings


class ChatSystem(System):
    """Responses are cached in the study's directory, which makes a run resumable.

    An original output is the answer to one request. Variants come from the generation loop, which takes keywords.
    """

    def __init__(self, settings: SystemSettings, study_path: Path, domain: GenerationDomain) -> None:
        self._client = ChatClient(ChatSource.from_string(settings.source), study_path)
        self._settings, self._study_path, self._domain = settings, study_path, domain
        self.takes_keywords = domain.supports_antonym_test

    def generate_batches(
        self, name: str, prompts: Sequence[Prompt], selector: AntonymSelector | None, seed: int
    ) -> Iterator[Batch]:
        requests = [ChatRequest(self._build_messages(prompt), seed) for prompt in prompts]
        label = f"Generating {format_count(len(prompts), self._domain.output_noun)} for {name}"
        responses = self._client.complete_requests(requests, label)
        logger.info(f"{name}: {self._client.usage}.")
        _log_incomplete_responses(name, responses)
        groups = {
            prompt.id: [self._create_output(name, prompt, response)]
            for prompt, response in zip(prompts, responses, strict=True)
        }
        variant_requests = [
            request
            for [original] in groups.values()
            if selector and not original.refusal
            for request in selector.select_variants(original, list_keyword_candidates(original))
        ]
        for batch in self.generate_variant_batches(name, variant_requests, seed):
            for [variant] in batch:
                groups[variant.prompt_id].append(variant)
        yield list(groups.values())

    def generate_variant_batches(self, name: str, requests: Sequence[VariantRequest], seed: int) -> Iterator[Batch]:
        if requests and isinstance(self._domain, SentenceDomain):
            model = self._domain.load_model(self._settings, self._study_path)
            yield from model.generate_variant_batches(name, requests, seed)

    def _build_messages(self, prompt: Prompt) -> list[dict[str, str]]:
        """The context of a story or a dialogue is not a request, so an instruction precedes it."""
        messages = [message.model_dump() for message in prompt.chat]
        if isinstance(self._domain, SentenceDomain):
            noun, added_count = self._domain.output_noun, self._domain.get_expected_length(prompt) - len(prompt.context)
            instruction = (
                f"Write a short {noun} that follows this {self._domain.prompt_noun}."
                if prompt.given
                else f"Continue this story with exactly {format_count(added_count, 'short sentence')}."
            )
            messages[-1]["content"] = f"{instruction} Answer with the new text only.\n\n{messages[-1]['content']}"
        return messages

    def _create_output(self, name: str, prompt: Prompt, response: ChatResponse) -> Output:
        """A refusal is what the system answered, so it is the text if there is no other."""
        text = strip_special_tokens(response.text or "") or response.refusal or ""
        if isinstance(self._domain, SentenceDomain):
            continuation = self._domain.parse_continuation(prompt.context, [text]) or [""]
            output = Output.from_sentences(name, prompt.id, prompt.context + continuation)
        else:
            output = Output.from_text(name, prompt.id, text)
        field_names = ("finish_reason", "refusal", "prompt_tokens", "completion_tokens")
        return output.model_copy(update={field_name: getattr(response, field_name) for field_name in field_names})


def _log_incomplete_responses(name: str, responses: Sequence[ChatResponse]) -> None:
    total = format_count(len(responses), "output")
    if truncated_count := sum(response.is_truncated for response in responses):
        logger.warning(
            f"{name}: {truncated_count:,} of {total} reached the token limit or the model's context length. "
            "To raise the limit, append `,max_tokens=N` to the source."
        )
    if refused_count := sum(response.is_refused for response in responses):
        logger.warning(f"{name}: {refused_count:,} of {total} were refused or filtered.")
