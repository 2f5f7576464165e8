"""`generate_pairs` in a long-running process, such as a notebook."""

import random
import sys
from types import ModuleType

import numpy as np
import pytest

from evalkit import InputError, generate_pairs


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda text: (tmp_path / "edited.py").write_text(f"def write(context):\n    return {text!r}\n")
    sys.modules.pop("edited", None)


def generate_continuations(study, **options):
    return {output.sentences[1] for output in generate_pairs(study, **options).study.read_outputs()}


def test_edited_module_is_imported_again(write_module):
    for text in ("It rained.", "It snowed all day."):
        write_module(text)
        assert generate_continuations("study", systems={"ours": "edited:write"}, n=2) == {text}


def test_outputs_of_a_function_without_a_file_are_not_reused(write_module, monkeypatch):
    module = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", module)
    for seed, text in [(0, "It rained."), (1, "It snowed."), (0, "It snowed.")]:
        module.write = lambda context, text=text: text
        assert generate_continuations("study", systems={"ours": "notebook:write"}, n=2, seed=seed) == {text}


def test_global_random_state_is_preserved(write_module):
    write_module("It rained.")
    state = random.getstate()
    generate_pairs("study", systems={"ours": "edited:write"}, n=2, seed=123)
    assert random.getstate() == state


def test_numpy_integers_are_accepted(write_module):
    write_module("It rained.")
    result = generate_pairs("study", systems={"ours": "edited:write"}, n=np.int64(2), seed=np.int64(7))
    assert (result.prompt_count, result.study.read_settings().seed) == (2, 7)


@pytest.mark.parametrize("systems", ["ours.txt", ["ours.txt"], {"ours": len}, {"ours": ["A story."]}, {1: "default"}])
def test_invalid_systems_are_rejected(tmp_path, systems):
    with pytest.raises(InputError, match="`systems` must map"):
        generate_pairs(tmp_path / "study", systems=systems)
