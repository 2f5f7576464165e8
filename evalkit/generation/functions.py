"""A user's Python function as a system: `function(context, keywords)` returns the sentences that follow."""

import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from cntrl.common.errors import InputError
from cntrl.common.escaping import redirect_user_code_output
from cntrl.common.formatting import format_count
from cntrl.common.progress import track_progress
from cntrl.common.user_functions import format_error_location, import_function
from cntrl.text.names import load_first_names
from cntrl.text.tokens import tokenize
from cntrl.text.words import is_content_word
from evalkit.generation.antonyms import AntonymSelector, VariantRequest
from evalkit.generation.domain import SentenceDomain
from evalkit.generation.systems import Batch, System
from evalkit.study.records import Output, Prompt


class FunctionSystem(System):
    def __init__(self, source: str, function: Callable[..., Any], argument_count: int, domain: SentenceDomain) -> None:
        self._source, self._function, self._argument_count, self._domain = source, function, argument_count, domain
        self.takes_keywords = argument_count == 2 and domain.supports_antonym_test

    @classmethod
    def from_source(cls, source: str, domain: SentenceDomain) -> Self:
        """Import `source`, of the form `package.module:function`, from the working directory or the environment."""
        function, signature = inspect_function(source)
        # An optional second parameter such as `temperature=0.7` is not meant for keywords.
        has_keyword_parameter = any(
            parameter.default is parameter.empty or "keyword" in parameter.name
            for parameter in list(signature.parameters.values())[1:2]
        )
        argument_count = 2 if has_keyword_parameter and accepts_arguments(signature, 2) else 1
        if not accepts_arguments(signature, argument_count):
            raise InputError(f"{source} must take (context, keywords), or (context) alone.")
        return cls(source, function, argument_count, domain)

    def generate_batches(
        self, name: str, prompts: Sequence[Prompt], selector: AntonymSelector | None, seed: int
    ) -> Iterator[Batch]:
        with track_progress(
            f"Generating {len(prompts):,} {self._domain.name} for {name}", len(prompts)
        ) as advance_progress:
            for prompt in prompts:
                random.seed(f"{seed} {prompt.id}")  # per prompt, so that a resumed run gives the same outputs
                output = Output.from_sentences(name, prompt.id, self._complete_context(prompt.context, []))
                outputs = [output]
                if selector:
                    requests = selector.select_variants(output, list_keyword_candidates(output))
                    outputs += [self._generate_variant(name, request) for request in requests]
                yield [outputs]
                advance_progress(1)

    def generate_variant_batches(self, name: str, requests: Sequence[VariantRequest], seed: int) -> Iterator[Batch]:
        label = f"Generating {format_count(len(requests), 'variant')} for {name}"
        with track_progress(label, len(requests)) as advance_progress:
            for request in requests:
                random.seed(f"{seed} {request.original.prompt_id}{request.suffix}")
                yield [[self._generate_variant(name, request)]]
                advance_progress(1)

    def _generate_variant(self, name: str, request: VariantRequest) -> Output:
        sentences = self._complete_context(request.context, [request.keyword])
        return request.create_output(name, sentences, [*([] for _ in request.context), [request.keyword]])

    def _complete_context(self, context: list[str], keywords: list[str]) -> list[str]:
        """Call the function, and return `context` followed by its continuation."""
        arguments = (list(context), keywords)[: self._argument_count]
        try:
            with redirect_user_code_output():
                result = self._function(*arguments)
            texts = list(result) if isinstance(result, list | tuple | Iterator) else [result or ""]
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            location = format_error_location(error)
            raise InputError(f"{self._source} failed on {context[0]!r} ({location}): {error!r}") from error
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"{self._source} returned {result!r:.80}. Return a list of sentences, or one string.")
        if not (continuation := self._domain.parse_continuation(context, texts)):
            raise InputError(
                f"{self._source} returned nothing after {context[-1]!r}. Return the sentences that follow."
            )
        return context + continuation


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the state of the `random` module, which `FunctionSystem` seeds for the user's function."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def inspect_function(source: str) -> tuple[Callable[..., Any], inspect.Signature]:
    """Import the function `source`, and return it with its signature."""
    function = import_function(source)
    try:
        return function, inspect.signature(function)
    except ValueError as error:
        raise InputError(f"Cannot import {source}: {error}. Wrap it in a Python function.") from error


def accepts_arguments(signature: inspect.Signature, argument_count: int) -> bool:
    try:
        signature.bind(*[None] * argument_count)
    except TypeError:
        return False
    return True


def list_keyword_candidates(output: Output) -> list[list[str]]:
    """Return the content words of each sentence, for a system that reports no keywords."""
    return [list(filter(_is_keyword_candidate, tokenize(sentence))) for sentence in output.sentences]


def _is_keyword_candidate(word: str) -> bool:
    return is_content_word(word) and not (word.istitle() and word.lower() in load_first_names())
