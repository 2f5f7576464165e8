"""`MeanPoolingEncoder` against sentence-transformers, and the settings for which it must not be used."""

import json

import pytest
import torch
from sentence_transformers import SentenceTransformer

from cntrl.engine.hardware import Hardware
from cntrl.engine.linear import add_lora
from cntrl.engine.weights import get_trainable_weights
from cntrl.knowledge.encoder import SentenceEncoder
from cntrl.knowledge.mean_pooling import MeanPoolingEncoder
from cntrl.models.ranker import Ranker
from tests import tiny_models

FLOAT32 = Hardware(torch.device("cpu"), torch.float32)
TEXTS = [" The dog ", "", "Nora took the horse to the lake and they left the market"]
MODULE_PATHS = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}


def save_sentence_model(directory, pooling=None, settings=None):
    """Write the files of all-MiniLM-L6-v2, with a length limit that truncates the last of `TEXTS`."""
    tiny_models.save_encoder(directory, initializer_range=0.2)
    (directory / "1_Pooling").mkdir()
    configs = {
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{name}"}
            for index, (name, path) in enumerate(MODULE_PATHS.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": 8, "do_lower_case": False},
        "1_Pooling/config.json": {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True} | (pooling or {}),
        "config_sentence_transformers.json": {"__version__": {"sentence_transformers": "2.0.0"}} | (settings or {}),
    }
    for file_name, config in configs.items():
        (directory / file_name).write_text(json.dumps(config))
    return str(directory)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pooling": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}},
        {"settings": {"prompts": {"query": "the cat "}, "default_prompt_name": "query"}},
        {"settings": {"truncate_dim": 8}},
    ],
)
def test_vectors_match_library(tmp_path, options):
    name = save_sentence_model(tmp_path, **options)
    encoder = SentenceEncoder(name, FLOAT32)
    expected = SentenceTransformer(name, device="cpu").encode(TEXTS, convert_to_tensor=True, normalize_embeddings=True)
    torch.testing.assert_close(encoder.embed_batch(TEXTS), expected, atol=1e-5, rtol=0)
    assert isinstance(encoder._model, MeanPoolingEncoder) == (not options)


@torch.no_grad()
def test_ranker_gives_the_queries_of_its_training(tmp_path):
    name, stories = save_sentence_model(tmp_path), [[text] for text in TEXTS]
    trained_ranker = Ranker(name, FLOAT32)
    add_lora(trained_ranker.encoder[0], 2)
    weights = {key: weight.normal_(std=0.2) for key, weight in get_trainable_weights(trained_ranker).items()}
    ranker = Ranker(name, FLOAT32, weights, for_inference=True)
    assert isinstance(ranker.encoder, MeanPoolingEncoder)
    torch.testing.assert_close(ranker(stories), trained_ranker(stories), atol=1e-4, rtol=0)
