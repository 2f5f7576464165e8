"""The baseline without training: the bundled model's base, given two stories as examples."""

import random
from collections.abc import Sequence
from functools import partial

from cntrl.config.settings import DEFAULT_MODEL, ModelSettings, get_model_directory
from cntrl.engine.backbone import Backbone
from cntrl.engine.hardware import Hardware
from cntrl.engine.inference import Engine, Prefix
from cntrl.engine.sampling import SamplingRequest, SamplingRules, sample_tokens
from cntrl.generation.storyteller import split_evenly
from cntrl.models.layout import PlainLayout
from cntrl.text.tokens import split_sentences

_BATCH_SIZE, _SENTENCE_COUNT = 50, 4


def continue_stories(first_sentences: Sequence[str], examples: Sequence[Sequence[str]]) -> list[list[str]]:
    """Sample four sentences once, with top-k 40 at temperature 0.6 and no repeated 4-gram of tokens."""
    base_model = ModelSettings.load_from_directory(get_model_directory(DEFAULT_MODEL)).base
    engine = Engine(Backbone(base_model, Hardware.detect()))
    layout = PlainLayout(engine.backbone.tokenizer)
    rules = SamplingRules(
        top_k=40,
        temperature=0.6,
        max_tokens=120,
        stop_tokens=[token for token, text in enumerate(layout.token_texts) if set(text) & set(".!?")],
        confirm_stop=lambda tokens: len(split_sentences(layout.decode_tokens(tokens) + " Then")) > _SENTENCE_COUNT,
        banned_tokens=[token for token, text in enumerate(layout.token_texts) if not text or "\n" in text],
    )
    example_text = "".join(" ".join(example) + "\n\n" for example in examples)
    [shared_prefix] = engine.extend_prefixes([Prefix()], [layout.encode_opening(example_text)])
    stories = []
    for batch in split_evenly(first_sentences, _BATCH_SIZE):
        contexts = list(map(layout.encode_text, batch))
        prefixes = engine.extend_prefixes([shared_prefix] * len(batch), contexts)
        requests = [
            SamplingRequest(prefix, random.Random(sentence), partial(_ban_repeated_ngrams, context))
            for prefix, sentence, context in zip(prefixes, batch, contexts, strict=True)
        ]
        sample_tokens(engine, requests, rules)
        for sentence, request in zip(batch, requests, strict=True):
            stories.append([sentence, *split_sentences(layout.decode_tokens(request.tokens))[:_SENTENCE_COUNT]])
    return stories


def _ban_repeated_ngrams(context: Sequence[int], sampled_tokens: list[int]) -> dict[int, float]:
    tokens = [*context, *sampled_tokens]
    return {tokens[index]: -1e4 for index in range(3, len(tokens)) if tokens[index - 3 : index] == tokens[-3:]}
