"""Named model sizes: public checkpoints that replace the paper's Megatron-LM models."""

from typing import Any, NamedTuple

from cntrl.common.cache import resolve_model


class ModelSize(NamedTuple):
    checkpoint: str
    shape: dict[str, Any]
    """The configuration values that are needed to estimate memory offline."""


def _define_gpt2(checkpoint: str, layer_count: int, hidden_size: int) -> ModelSize:
    shape = {"model_type": "gpt2", "n_layer": layer_count, "n_embd": hidden_size, "n_head": hidden_size // 64}
    return ModelSize(checkpoint, shape)


def _define_qwen3(checkpoint: str, layer_count: int, hidden_size: int, tie_embeddings: bool) -> ModelSize:
    shape = {
        "model_type": "qwen3",
        "tie_word_embeddings": tie_embeddings,
        "num_hidden_layers": layer_count,
        "hidden_size": hidden_size,
        "intermediate_size": 3 * hidden_size,
        "vocab_size": 151_936,
        "num_attention_heads": hidden_size // 128,
        "num_key_value_heads": 8,
        "head_dim": 128,
    }
    return ModelSize(checkpoint, shape)


def _define_bert(checkpoint: str, layer_count: int, hidden_size: int) -> ModelSize:
    shape = {"num_hidden_layers": layer_count, "hidden_size": hidden_size, "intermediate_size": 4 * hidden_size}
    return ModelSize(checkpoint, {"model_type": "bert", "num_attention_heads": hidden_size // 64, **shape})


SIZES = {
    "82M": _define_gpt2("distilbert/distilgpt2", 6, 768),
    "124M": _define_gpt2("openai-community/gpt2", 12, 768),
    "355M": _define_gpt2("openai-community/gpt2-medium", 24, 1024),
    "774M": _define_gpt2("openai-community/gpt2-large", 36, 1280),
    "1.5B": _define_gpt2("openai-community/gpt2-xl", 48, 1600),
    "2B": _define_qwen3("Qwen/Qwen3-1.7B-Base", 28, 2048, tie_embeddings=True),
    "8B": _define_qwen3("Qwen/Qwen3-8B-Base", 36, 4096, tie_embeddings=False),
}
RANKER_SIZES = {
    "110M": _define_bert("google-bert/bert-base-uncased", 12, 768),
    "336M": _define_bert("google-bert/bert-large-uncased", 24, 1024),
}
SHAPES = dict([*SIZES.values(), *RANKER_SIZES.values()])
"""`ModelSize.shape` by checkpoint."""


def resolve_checkpoint(name: str, sizes: dict[str, ModelSize] = SIZES) -> str:
    """Return the hub name or absolute directory for `name`, which is a key of `sizes`, a hub name or a directory."""
    return sizes[name.upper()].checkpoint if name.upper() in sizes else resolve_model(name)
