import random

import pytest

from cntrl.text.antonyms import find_antonym_candidates, select_antonym
from cntrl.text.tokens import tokenize
from cntrl.text.word_context import WordContext
from cntrl.text.words import get_inflections, read_lexicon_table
from evalkit.generation.antonyms import AntonymSelector
from evalkit.study.records import Output

SENSE_ROWS = read_lexicon_table("antonym_senses.tsv")


def select_change(sentences, keywords=(), sample_uniformly=False):
    output = Output.from_sentences("system", "prompt", sentences, [])
    requests = AntonymSelector(sample_uniformly, 0, 0).select_variants(output, keywords)
    return next(((request.change.sentence, request.change.keyword, request.keyword) for request in requests), None)


@pytest.mark.parametrize(
    ("keyword", "sentence", "antonym"),
    [
        ("cried", "She cried.", "laughed"),
        ("remembered", "He had remembered it.", "forgotten"),
        ("remembered", "He remembered it.", "forgot"),
        ("winning", "They were winning.", "losing"),
        ("Loves", "Ada loves the harbor", "hates"),
        ("hit", "Ada hit the target.", "missed"),
        ("bigger", "It was bigger.", "smaller"),
        ("top", "He reached the top.", "bottom"),
        ("lost", "We lost the chess match.", "won"),
        ("lost", "He lost nine pounds.", "gained"),
        ("lost", "He lost his wallet.", "found"),
        ("passed", "Ada passed her driving test.", "failed"),
        ("old", "An old man waved.", "young"),
        ("old", "He drove an old tractor.", "new"),
        ("hard", "The quiz was very hard.", "easy"),
        ("hard", "He slept on the hard floor.", "soft"),
        ("happy", "[FEMALE] 's reply made him so happy .", "sad"),
        ("reliable", "The ferry was reliable.", "unreliable"),
    ],
)
def test_antonym_matches_sense_and_inflection(keyword, sentence, antonym):
    assert select_antonym(keyword, sentence) == antonym


@pytest.mark.parametrize(
    ("keyword", "sentence"),
    [
        ("keeps", "She keeps playing."),
        ("fast", "They ordered fast food."),
        ("old", "He phoned an old friend."),
        ("old", "The pony was six years old."),
        ("cold", "Ada caught a cold."),
        ("passed", "He passed the salt."),
        ("lost", "They got lost downtown."),
        ("like", "It smelled like smoke."),
        ("empty", "She had to empty the attic."),
        ("kind", "It was a kind of moss."),
        ("happy", "He wasn't very happy."),
        ("won", "They never won."),
        ("happy", "She named the goat Happy."),
        ("due", "The essay was due."),
        ("top", "He climbed on."),
    ],
)
def test_other_senses_negations_and_names_have_no_antonym(keyword, sentence):
    assert select_antonym(keyword, sentence) is None


def test_earlier_sentences_determine_sense():
    assert [candidate.antonym for candidate in find_antonym_candidates("She passed.", ["Ada took an exam."])] == [
        "failed"
    ]
    assert find_antonym_candidates("She passed.", ["Ada was offered cake."]) == []


def test_selector_ranks_by_reliability_then_keyword_then_position():
    sentences = ["Ada was happy to race.", "She wore a small cap.", "She won.", "Her aunt was proud."]
    assert select_change(sentences, [[], ["small"], [], []]) == (3, "won", "lost")
    assert select_change(sentences, [[], ["small"], [], ["proud"]]) == (4, "proud", "ashamed")
    assert select_change(sentences[:2]) == (2, "small", "large")
    assert select_change([sentences[0], "She drew a map."]) is None


def test_selector_avoids_established_word():
    assert select_change(["Ada was proud.", "She stayed proud.", "She smiled."]) == (3, "smiled", "frowned")


def test_paper_preset_samples_for_first_keyword_only():
    sentences = ["Ada raced.", "She reached the summit.", "She won."]
    assert select_change(sentences, [["early"], ["alive"], ["won"]], sample_uniformly=True) == (2, "alive", "dead")
    assert select_change(sentences, [[], [], []], sample_uniformly=True) is None


def test_sense_table_is_well_formed():
    context = WordContext(["zzz"], 0)
    for lemmas, pos, antonym, reliability, *patterns in SENSE_ROWS:
        assert pos in ("ADJ", "PREDICATIVE", "ADV", "VERB", "NOUN")
        assert 1 <= int(reliability) <= 5
        assert antonym.isalpha()
        assert antonym not in lemmas.split()
        assert len(patterns) <= 2
        for pattern in filter(None, patterns):
            # The unmatched word forces the compilation of every sequence, which fails for an unknown word class.
            sequences = pattern.replace(" & ", "; ").split("; ")
            assert not any(context.match_pattern(f"{sequence} unmatched") for sequence in sequences)
            assert all(sequence.split().count("_") <= 1 for sequence in sequences)


def test_candidates_of_random_text_occur_in_it_and_differ_from_their_antonyms():
    rng = random.Random(0)
    words = [word for row in SENSE_ROWS for lemma in row[0].split() for word in sorted(get_inflections(lemma))]
    words += ["was", "the", "she", "and", "very", "_", "<word>", "(", "\\", "é", "[MALE]"] * 60
    candidate_count = 0
    for _ in range(300):
        sentence = " ".join(rng.choices(words, k=rng.randrange(9)))
        for candidate in find_antonym_candidates(sentence, []):
            assert candidate.word in tokenize(sentence)
            assert candidate.antonym != candidate.word
            candidate_count += 1
    assert candidate_count > 50
