import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntrl.text.keywords import contains_keyword


@pytest.mark.parametrize(
    ("keyword", "auxiliary_sentence", "expected_sentence"),
    [
        ("have", "She had never seen the sea.", "She had a dog."),
        ("had", "He had to leave.", "He had no money."),
        ("has", "Had he walked home?", "They have plenty."),
        ("having", "He hadn't any.", "He is having lunch."),
        ("be", "He was happy.", "He wants to be a doctor."),
        ("being", "It was raining.", "A strange being stood there."),
        ("was", "He was quickly running away.", "He was a boy."),
        ("do", "He did not go.", "He did his homework."),
        ("did", "Why didn't she call?", "She did well."),
        ("do", "Did it seem fair?", "He did it."),
        ("will", "She will go home.", "He read the will."),
        ("will", "He said he would.", "Her will was strong."),
        ("will", "I hope they will.", "He lost his will to live."),
        ("can", "He could swim.", "The trash can fell over."),
        ("can", "Tom can't swim.", "He opened a can."),
        ("may", "It may rain.", "They met in May."),
        ("could", "He can swim.", "He could swim."),
    ],
)
def test_auxiliary_is_no_use_of_a_keyword(keyword, auxiliary_sentence, expected_sentence):
    assert not contains_keyword(auxiliary_sentence, keyword)
    assert contains_keyword(expected_sentence, keyword)


ECHOES = [
    "Keyword: {}",
    "**Keywords:** {}, lake",
    'Write the next sentence using "{}".',
    "Sure, here is a sentence with the word {}:",
    "The next sentence must contain {}.",
    "Continue the story using “lake” and “{}”.",
    "Hint: {} is a word.",
]


@given(st.sampled_from(ECHOES), st.sampled_from(["cold", "lost", "ice cream", "friend"]))
def test_echo_is_no_use_of_a_keyword(echo, keyword):
    assert not contains_keyword(echo.format(keyword), keyword)
    assert not contains_keyword(f"{echo.format(keyword)}\nHe went home.", keyword)
    assert contains_keyword(f"{echo.format(keyword)}\nHe saw the {keyword}.", keyword)


@pytest.mark.parametrize(
    ("sentence", "keyword"),
    [
        ('She said "yes" at once.', "yes"),
        ("The word spread fast.", "fast"),
        ("He wrote a story with a happy ending.", "happy"),
        ("The sentence was short.", "short"),
        ("He was pleased with the words of his teacher.", "teacher"),
        ("He typed a keyword.", "keyword"),
        ("He had to leave.", "had to"),
    ],
)
def test_similar_wording_is_a_use(sentence, keyword):
    assert contains_keyword(sentence, keyword)
