"""Votes are never reported under a question or a scale that their raters did not see."""

import pytest

from tests.collection.raters import ScriptedRater

SCALE_TASK = {"kind": "scale", "question": "How good is it?", "choices": ["bad", "fair", "good"]}


@pytest.mark.parametrize("change", [{"question": "How bad is it?"}, {"choices": ["good", "fair", "bad"]}])
def test_report_refuses_a_task_edited_after_its_votes(study, evalkit, server, publish, change):
    study.update_settings({"tasks": {"quality": SCALE_TASK}})
    ScriptedRater(server, publish("--task", "quality")).start_session().answer_hit()
    evalkit("collect")
    expected_json = evalkit("report", "--json").stdout

    study.update_settings({"tasks": {"quality": change}})
    assert "`tasks.quality` as 'How good is it?', with bad, fair, good" in evalkit("report", ok=False).stderr

    study.update_settings({"tasks": {"quality": SCALE_TASK}})
    assert evalkit("report", "--json").stdout == expected_json
