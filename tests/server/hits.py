"""Request parameters and helpers for HITs that are created through plain boto3."""

from evalkit.protocol.questions import build_html_question
from tests.collection.raters import ScriptedRater

HIT_TYPE = {"Title": "Say hello", "Description": "One word", "Reward": "0.1", "AssignmentDurationInSeconds": 60}
HIT_PARAMETERS = {"Question": build_html_question("<!DOCTYPE html><p>Hello</p>"), "LifetimeInSeconds": 86_400}
EXTERNAL_QUESTION = (
    '<ExternalQuestion xmlns="http://mechanicalturk.amazonaws.com/AWSMechanicalTurkDataSchemas/2006-07-14/'
    'ExternalQuestion.xsd"><ExternalURL>{}</ExternalURL><FrameHeight>400</FrameHeight></ExternalQuestion>'
)


def create_hit(client, **overrides):
    return client.create_hit(**HIT_TYPE | HIT_PARAMETERS | overrides)["HIT"]


def open_preview(server, hit):
    """Return a new rater on the preview page of the type of `hit`."""
    return ScriptedRater(server, f"/projects/{hit['HITTypeId']}/tasks")
