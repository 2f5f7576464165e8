import math

import pytest
import sacrebleu

from evalkit.domains import get_domain
from evalkit.metrics.bleu import BLEU_2
from evalkit.metrics.corpus import Corpus
from evalkit.study.records import Output, Prompt

POST = "dog day away"
REFERENCES = ["is it a big dog ?", "what a day", "go home now"]
RESPONSES = ["is it a dog dog ?", "what ?", "go away"]
TOPIC_WORDS = [["dog"], ["day"], []]
ENTITIES = [["dog", "it", "bone"], [], ["away"]]
SACREBLEU = sacrebleu.BLEU(max_ngram_order=2, tokenize="none")


@pytest.fixture
def corpus():
    prompts = [
        Prompt(id=str(index), sentences=[POST, text], given=1, topic_words=TOPIC_WORDS[index], entities=ENTITIES[index])
        for index, text in enumerate(REFERENCES)
    ]
    outputs = [Output.from_sentences("a", str(index), [POST, text]) for index, text in enumerate(RESPONSES)]
    return Corpus(get_domain("responses"), outputs, prompts)


def test_scores_match_manual_computation_and_sacrebleu(corpus):
    values = corpus.score_systems()[0].values
    assert (values["distinct_1"], values["distinct_2"]) == (100 * 8 / 10, 100)
    assert (values["topical_ratio"], values["entity_score"]) == (pytest.approx(100 / 3), (2 + 0 + 1) / 3)
    assert values["bleu_1"] == pytest.approx(100 * 7 / 10 * math.exp(1 - 12 / 10))
    assert values["bleu_2"] == pytest.approx(SACREBLEU.corpus_score(RESPONSES, [REFERENCES]).score)


def test_bleu_replicate_omits_one_output(corpus):
    jackknife = BLEU_2.compute_jackknife(list(corpus.get_statistics(BLEU_2, "a").values()))
    assert jackknife.replicates[-1] == pytest.approx(SACREBLEU.corpus_score(RESPONSES[:2], [REFERENCES[:2]]).score)
