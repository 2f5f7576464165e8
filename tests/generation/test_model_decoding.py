"""The `decoding` key of model.json."""

import json
import shutil

import pytest

from cntrl import PRESETS, InputError, load_model


@pytest.fixture
def create_model(tiny, tmp_path):
    def create_model(decoding):
        directory = shutil.copytree(tiny / "model", tmp_path / "model")
        path = directory / "model.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"decoding": decoding}))
        return directory

    return create_model


def test_model_without_facts_uses_them_once_a_knowledge_base_is_named(create_model, tiny):
    directory = create_model({"facts": 0, "candidates": 1})
    [without_facts], [with_facts] = (
        load_model(directory, knowledge=knowledge).generate("It rained.") for knowledge in (None, tiny / "facts.tsv")
    )
    assert not any(without_facts.knowledge) and any(with_facts.knowledge)
    assert load_model(directory, preset="paper").pipeline.decoding == PRESETS["paper"]


def test_unknown_decoding_key_is_refused(create_model):
    with pytest.raises(InputError, match="candidate_count"):
        load_model(create_model({"candidate_count": 2}))
