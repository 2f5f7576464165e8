"""Round trips through MTurk's question and answer XML."""

from hypothesis import given
from hypothesis import strategies as st

from evalkit.protocol.questions import (
    build_answers_xml,
    build_html_question,
    extract_html_content,
    parse_answers,
    parse_question,
    replace_invalid_xml_characters,
)


@given(st.dictionaries(st.text("abc<&", min_size=1), st.text()))
def test_answers_round_trip_through_xml(answers):
    expected = {name: replace_invalid_xml_characters(value) for name, value in answers.items()}
    assert parse_answers(build_answers_xml(answers)) == expected


@given(st.lists(st.sampled_from(["]]>", "]]", "<![CDATA[", "&amp;", "🎉", "\x00", "a"])).map("".join))
def test_html_round_trips_through_question_xml(text):
    xml = build_html_question(f"<p>{text}</p>")
    assert parse_question(xml).url is None
    assert extract_html_content(xml) == f"<p>{replace_invalid_xml_characters(text)}</p>"
