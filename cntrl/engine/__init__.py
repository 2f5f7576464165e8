"""Inference and training support for any causal language model: KV cache, attention and sampling."""
