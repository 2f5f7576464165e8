import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntrl.config.settings import BUNDLED_DIRECTORY
from cntrl.text.alignment import PromptIndex, compute_prompt_id
from cntrl.text.antonyms import sample_antonym
from cntrl.text.keywords import KeywordExtractor, contains_keyword
from cntrl.text.name_mapper import SURROGATE_NAMES, NameMapper
from cntrl.text.names import FirstName, delexicalize_tokens, load_first_names
from cntrl.text.tokens import detokenize, split_sentences, tokenize
from cntrl.text.words import read_lexicon_table


@pytest.mark.parametrize(
    "text",
    [
        "Tom didn't pay $1,000.50 at 3:30 p.m. on Friday.",
        'Mr. Lee said, "I can\'t!"',
        "The boys' room (upstairs) was 50% off-limits.",
        "The R&D lab of the '90s ran example.com.",
        "All she said was 'no'.",
        "[MALE]'s café opened at five o'clock 🎉.",
    ],
)
def test_detokenize_inverts_tokenize(text):
    assert detokenize(tokenize(text)) == text


@pytest.mark.parametrize(
    "text", ["[MALE] didn't go.", "[ male ] did n't go .", "[Male]  didn ' t\tgo.", "[MALE] didn’t go."]
)
def test_tokenize_ignores_spacing(text):
    assert tokenize(text) == ["[MALE]", "did", "n't", "go", "."]


@given(st.text())
def test_split_sentences_preserves_letters(text):
    def extract_letters(tokens):
        return [character for token in tokens for character in token.upper() if character.isalnum()]

    assert extract_letters(
        token for sentence in split_sentences(text) for token in tokenize(sentence)
    ) == extract_letters(tokenize(text))


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mrs. Lee woke at 6 a.m. and left.", '"Wait!" he cried.', 'She said "No."', "Why?"],
        ["Tom hiked up Mt. Everest.", "he fell.", "J. K. Rowling met John F. Kennedy.", "She got an A.", "Bob left."],
        ["Bob joined the U.S. Army at 5 a.m. Monday.", "He left the U.S.", "It was 6 p.m.", "Tom saw amazon.com."],
        ["he won !", "[MALE] paid $ 3.50 .", "mr. [MALE] left ."],
    ],
)
def test_split_sentences_handles_abbreviations_and_quotes(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Bill paid the bill for Mary.", "[MALE] paid the bill for [FEMALE] ."),
        ("bill paid the bill for mary.", "[MALE] paid the bill for [FEMALE] ."),
        ("Casey flew to Paris in April.", "[NEUTRAL] flew to paris in april ."),
        ("Mr. Francis saw nobody else in San Francisco.", "mr. francis saw nobody else in san francisco ."),
        ("April hit a rose bush.", "[FEMALE] hit a rose bush ."),
        ("Summer was over. My son was sad.", "summer was over . my son was sad ."),
    ],
)
def test_delexicalize_replaces_names_with_placeholders(text, expected):
    assert delexicalize_tokens([tokenize(text)]) == [expected.split()]


def test_surrogate_names_are_unambiguous():
    for placeholder, names in SURROGATE_NAMES.items():
        assert {load_first_names()[name.lower()] for name in names} == {FirstName(placeholder, "")}


def test_relexicalize_restores_original_names():
    mapper = NameMapper()
    assert mapper.delexicalize(["Tom and John met Nora."]) == ["John and Tom met Amy."]
    assert mapper.relexicalize("Tom thanked Amy's friend John.") == "John thanked Nora's friend Tom."


def test_new_person_gets_unused_name():
    mapper = NameMapper()
    mapper.delexicalize(["Tom ran."])
    assert mapper.relexicalize("John met Tom, and Tom waved.") == "Tom met John, and John waved."


def test_relexicalize_restores_placeholders():
    mapper = NameMapper()
    assert mapper.delexicalize(["[MALE] did n't see [FEMALE] on monday ."]) == ["John didn't see Amy on Monday."]
    assert mapper.relexicalize("John met Sarah.") == "[MALE] met [FEMALE]."


def test_prompt_id_ignores_spelling():
    spellings = ["Ken didn't call Mary.", "ken did n't call [FEMALE] .", "[MALE] DIDN’T CALL [FEMALE]"]
    assert len(set(map(compute_prompt_id, spellings))) == 1
    assert (
        len(set(map(compute_prompt_id, ["Ken saw Paris.", "Mary saw Paris.", "Ken saw Dallas.", "Ken saw Virginia."])))
        == 4
    )


def test_prompt_index_matches_compatible_gender():
    index = PromptIndex({"hungry": "[FEMALE] was hungry .", "late": "[NEUTRAL] was late ."})
    assert list(index.find_keys("Ken was late.")) == ["late"]
    assert list(index.find_keys("Ken was hungry.")) == []


def test_bundled_prompts_are_200_single_sentences():
    prompts = (BUNDLED_DIRECTORY / "prompts.txt").read_text().splitlines()
    assert len(set(map(compute_prompt_id, prompts))) == 200
    assert all(split_sentences(prompt) == [prompt] for prompt in prompts)


def test_keywords_exclude_punctuation_and_names():
    story = ['Amy said "stop!" and ran -- fast...', "The R&D lab closed."]
    assert KeywordExtractor([story], max_keywords=9)(story) == [["said", "stop", "ran", "fast"], ["lab", "closed"]]


def test_keywords_prefer_words_that_are_new_to_the_story():
    story = ["John had a kite.", "The kite hit a tree."]
    assert KeywordExtractor([story])(story)[1] == ["hit", "tree"]


@pytest.mark.parametrize(
    ("sentence", "keyword", "expected"),
    [
        ("She cried.", "cry", True),
        ("He ate ice creams.", "Ice cream", True),
        ("The cream was on ice.", "ice cream", False),
        ("He was unhappy.", "happy", False),
    ],
)
def test_contains_keyword_matches_inflections(sentence, keyword, expected):
    assert contains_keyword(sentence, keyword) == expected


def test_sample_antonym_covers_all_senses():
    assert {sample_antonym("lost", random.Random(seed)) for seed in range(99)} >= {"keep", "win", "break even", "saved"}
    assert sample_antonym("kern", random.Random(0)) is None


def test_bundled_antonyms_match_wordnet(shared):
    lines = (shared / "data/lexicon/wordnet_antonyms.tsv").read_text().replace("_", " ").splitlines()
    bundled_pairs = {(lemma, antonym) for lemma, _, antonym, _ in read_lexicon_table("antonyms.tsv")}
    assert bundled_pairs <= {tuple(line.split("\t")[:2]) for line in lines}
    assert len(bundled_pairs) > 6000
