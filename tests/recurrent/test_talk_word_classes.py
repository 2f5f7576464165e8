import math

import pytest

from recipes.talk.word_classes import classify_by_retrieval, classify_by_type, compute_class_scores
from tests.recurrent.toy_tasks import NOUNS, VOCABULARY, build_lexicon, create_network, encode_text

PAIRS = [encode_text("so zoba", "the cat milk dog"), encode_text("so it is", "cat ?")]


@pytest.mark.parametrize(
    ("classify_words", "class_sizes", "predicted_count", "reference_count"),
    [
        # `zoba` retrieves `cat` and `milk`, and the second post retrieves nothing. Each reply has an end token.
        (classify_by_retrieval, [len(VOCABULARY) - 2] * 3 + [2] * 2 + [len(VOCABULARY)] * 3, 2 * 5, 2),
        (classify_by_type, [len(VOCABULARY) - len(NOUNS) - 4] * 3 + [len(NOUNS)] * 4 + [4], len(NOUNS) * 8, 4),
    ],
)
def test_uniform_model_has_the_perplexity_of_its_class_sizes(
    classify_words, class_sizes, predicted_count, reference_count
):
    network = create_network("seq2seq").requires_grad_(False)
    network.words.table.zero_()
    network.words.bias.zero_()
    scores = compute_class_scores(network, build_lexicon(), PAIRS, classify_words)
    word_count = len(class_sizes)
    assert scores.perplexity == pytest.approx(len(VOCABULARY), rel=1e-5)
    assert scores.conditional_perplexity == pytest.approx(math.prod(class_sizes) ** (1 / word_count), rel=1e-5)
    assert scores.predicted_rate == pytest.approx(predicted_count / word_count / len(VOCABULARY), rel=1e-5)
    assert scores.reference_rate == reference_count / word_count
