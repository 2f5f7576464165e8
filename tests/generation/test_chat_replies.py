import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntrl.generation.chat_prompts import build_keyword_messages, build_sentence_messages
from cntrl.generation.chat_replies import parse_keyword, parse_sentence

STORY = ["John hiked up the hill.", "He was tired."]
SENTENCE = "He sat on a cold rock."


@pytest.mark.parametrize(
    "reply",
    [
        "{}",
        '"{}"',
        "“{}”",
        "'{}'",
        "**{}**",
        "```\n{}\n```",
        "3. {}",
        "Sentence 3 of 5: {}",
        "**Sentence 3:** {}",
        "Sure! Here's the next sentence:\n\n{}",
        'Sure, here is a sentence that uses "cold": "{}"',
        "Certainly! {} Let me know if you want more.",
        "I'd be happy to help! {}",
        'Write the last sentence using "cold". {}',
        "Keyword: cold\nSentence: {}",
        "Hint: cold is the opposite of hot\n{}",
        "{} Then he went home. The end.",
        '"{} Then he went home."',
        '{} (This uses the word "cold".)',
        "Story: John hiked up the hill. He was tired. {}",
        "1. John hiked up the hill.\n2. he was tired\n3. {}",
        "1. John hiked up the hill. 2. He was tired. 3. {}",
        "Ben missed the school bus. {}",
        "<think>It needs cold. So a rock.</think>\n\n{}",
        "{}<|im_end|>",
        "# The Hill\n\n{}",
        "he sat on a cold rock.",
    ],
)
def test_the_sentence_is_extracted(reply):
    assert parse_sentence(reply.format(SENTENCE), STORY) == SENTENCE


@pytest.mark.parametrize(
    "sentence",
    [
        '"Run," he said, "right now."',
        '"It is cold!" he shouted.',
        'He said, "It is cold."',
        "At 5:30 he met Dr. Lee.",
        "He had one goal: the top.",
        "The judge read the sentence aloud.",
        "Her answer was short: she would not come.",
        "Here is where the trail ended.",
        "Sure enough, it rained.",
        "Of course, he had no coat.",
        "3 goats followed him.",
        "iPhones had no signal there.",
        "He waved (twice) at the boys' camp.",
        "他坐下了。",
    ],
)
def test_a_plain_sentence_is_unchanged(sentence):
    assert parse_sentence(sentence, STORY) == sentence


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "cold",
        "He was tired.",
        "up the hill.",
        "Keyword: cold",
        'Please use the word "cold".',
        "<think>He sat on a cold rock.",
        "I'm sorry, but I can't help with that.",
        *(message["content"] for message in build_sentence_messages(STORY, True, ["cold"], ["ice is cold"])),
    ],
)
def test_a_reply_without_a_new_sentence_is_rejected(reply):
    assert parse_sentence(reply, STORY) is None


def test_only_a_truncated_reply_needs_final_punctuation():
    assert parse_sentence("He sat on a", STORY, is_truncated=True) is None
    assert parse_sentence(f"{SENTENCE} Then he", STORY, is_truncated=True) == SENTENCE
    assert parse_sentence("He sat down", STORY) == "He sat down"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("rest", "rest"),
        ("**Rest**.", "rest"),
        ("Keyword: rest", "rest"),
        ("Keyword for the next sentence? rest", "rest"),
        ('Sure! A good keyword would be "rest", since he is tired.', "rest"),
        ("The keyword for the next sentence is rest.", "rest"),
        ("Here are some ideas:\n1. rest\n2. water", "rest"),
        ("rest, water", "rest"),
        ("John was tired and rested.", "rested"),
        ("John hiked up the hill. rest", "rest"),
        ("hill", "hill"),
        ("<think>water?</think>rest", "rest"),
        ("I'm sorry, but I can't help with that.", None),
        ("the", None),
        ("", None),
        (build_keyword_messages(STORY, False)[-1]["content"], None),
    ],
)
def test_the_keyword_is_extracted(reply, expected):
    assert parse_keyword(reply, STORY) == expected


@given(
    st.lists(st.sampled_from([*"\"'*:.(),\n ", "Sure", "sentence ", "he ", "sat ", "3", "<think>", "山"])).map("".join)
)
def test_parsing_adds_no_text(reply):
    for text in filter(None, (parse_sentence(reply, STORY), parse_keyword(reply, STORY))):
        characters = iter(reply.lower())
        assert all(character in characters for character in text.lower() if character.isalnum())
