import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests import tiny_models

pytestmark = pytest.mark.slow


@pytest.fixture
def run_prepare(tiny, tmp_path, command):
    options = ["--knowledge", tiny / "facts.tsv", "--encoder", tiny / "encoder", "--out", tmp_path / "data", "--json"]
    return lambda *arguments, ok=True: command("cntrl", "prepare", *arguments, *options, ok=ok)


def test_hugging_face_split_defaults_to_train_or_validation(run_prepare, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (corpus_directory := tmp_path / "corpus").mkdir()
    for seed, (split, story_count) in enumerate({"train": 30, "validation": 5, "test": 7}.items()):
        texts = list(map(" ".join, tiny_models.make_stories(story_count, seed)))
        datasets.Dataset.from_dict({"text": texts}).to_parquet(corpus_directory / f"{split}.parquet")
    source = f"hf:{corpus_directory}"
    for suffix, expected_valid_count in {"": 5, ":test": 7, ":default:test": 7}.items():
        counts = json.loads(run_prepare(source, "--valid", source + suffix).stdout)
        assert (counts["train"], counts["valid"]) == (30, expected_valid_count)
    assert "Unknown split" in run_prepare(f"{source}:dev", ok=False).stderr


def test_dataset_name_without_prefix_gets_a_hint(run_prepare):
    assert "hf:someone/ROCStories" in run_prepare("someone/ROCStories", ok=False).stderr


def test_url_source_is_downloaded_and_limit_samples_from_it(run_prepare, tiny):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tiny)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        counts = json.loads(run_prepare(f"http://127.0.0.1:{server.server_port}/stories.txt", "--limit", 40).stdout)
    assert (counts["train"], counts["valid"]) == (40, 2)
