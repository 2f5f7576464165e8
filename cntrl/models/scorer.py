"""The scorer: an encoder with a scalar output, trained to rank real stories above corrupted and generated ones."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from cntrl.common.errors import InputError
from cntrl.config.settings import DEFAULT_MODEL, ModelSettings, get_model_directory
from cntrl.engine.attention import convert_mask_to_bias
from cntrl.engine.encoders import load_verified_encoder
from cntrl.engine.hardware import Hardware
from cntrl.engine.linear import freeze_layers
from cntrl.engine.verification import PROBE_TEXTS, check_output
from cntrl.engine.weights import load_weights
from cntrl.text.name_mapper import NameMapper
from cntrl.text.names import delexicalize_tokens
from cntrl.text.tokens import tokenize

WEIGHTS_FILE = "scorer.safetensors"
_MAX_TOKENS = 256
_BATCH_SIZE, _GPU_BATCH_SIZE = 16, 512
_GROUP_BATCH_DIVISOR = 4
"""A row with a context and all its candidates is about this many times as long as a story."""


class Scorer(nn.Module):
    """The score is the mean over tokens of the hidden state's inner product with `direction`."""

    @torch.inference_mode(False)  # `quantize_layers` runs a backward pass
    def __init__(
        self,
        base_model: str,
        hardware: Hardware,
        weights: dict[str, Tensor] | None = None,
        *,
        for_inference: bool = False,
    ) -> None:
        super().__init__()
        adapter = {name.removeprefix("encoder."): weight for name, weight in (weights or {}).items()}
        loader, self._tokenizer = load_verified_encoder(base_model, hardware, adapter)
        loader.try_precision(freeze_layers, hardware.dtype)
        if for_inference:
            loader.try_inference_layers(hardware.int8_limit)
        self.encoder = loader.model.requires_grad_(False)
        direction = weights["direction"].float() if weights else torch.zeros(self.encoder.config.hidden_size)
        self.direction = nn.Parameter(direction)
        self.to(hardware.device)
        self._batch_size = _GPU_BATCH_SIZE if hardware.batches_attention else _BATCH_SIZE

    @classmethod
    def from_model(cls, model: str | Path = DEFAULT_MODEL, hardware: Hardware | None = None) -> "Scorer":
        """Load the scorer of `model`, which is `default` or a model directory, for inference."""
        directory = get_model_directory(model)
        if not has_scorer(model):
            raise InputError(f"{model} has no story scorer. Use `default`, or run `cntrl train --part scorer`.")
        base_model, weights = (
            ModelSettings.load_from_directory(directory).scorer,
            load_weights(directory / WEIGHTS_FILE),
        )
        return cls(base_model, hardware or Hardware.detect(), weights, for_inference=True)

    def forward(self, stories: Sequence[Sequence[str]]) -> Tensor:
        return self._score_tokens(self._tokenize_stories(stories))

    @torch.no_grad()
    def score_stories(self, stories: Sequence[Sequence[str]]) -> list[float]:
        """Score any number of `stories`, in batches of similar length."""
        if not stories:
            return []
        sequences, scores = self._tokenize_stories(stories), torch.empty(len(stories))
        for rows in torch.tensor(list(map(len, sequences))).argsort().split(self._batch_size):
            scores[rows] = self._score_tokens([sequences[row] for row in rows]).cpu()
        return scores.tolist()

    @torch.no_grad()
    def score_continuations(self, groups: Sequence[tuple[Sequence[str], Sequence[str]]]) -> list[float]:
        """Score the candidate sentences of each (context, candidates) group. Scores compare only within a group.

        A context is encoded once, without attending to the candidates, and the mean is over a candidate's own tokens.
        """
        stories_by_group = [[(*context, sentence) for sentence in sentences] for context, sentences in groups]
        if not (groups and self._supports_shared_context):
            return self.score_stories([story for stories in stories_by_group for story in stories])
        rows = []
        for (context, _), stories in zip(groups, stories_by_group, strict=True):
            context_tokens, *sequences = self._tokenize_stories([context, *stories], max_length=None)
            start = len(context_tokens) - 1  # without the end token
            context_tokens = context_tokens[:1] + context_tokens[1:start][-_MAX_TOKENS // 2 :]
            rows.append([context_tokens, *(tokens[start:][: _MAX_TOKENS // 2] or tokens[-1:] for tokens in sequences)])
        batch_size = self._batch_size // _GROUP_BATCH_DIVISOR
        batches = (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
        return [score for batch in batches for score in self._score_segments(batch)]

    def _score_segments(self, rows: Sequence[Sequence[list[int]]]) -> list[float]:
        """Return the mean score of every segment but the first of each row."""
        states, segments = self._encode_segments(rows)
        is_member = segments[:, None] == torch.arange(1, max(map(len, rows)), device=segments.device)[:, None]
        means = (is_member * (states @ self.direction)[:, None]).sum(2) / is_member.sum(2)
        return [score for row, scores in zip(rows, means.tolist(), strict=True) for score in scores[: len(row) - 1]]

    def _encode_segments(self, rows: Sequence[Sequence[list[int]]]) -> tuple[Tensor, Tensor]:
        """Return each token's state and segment index. A segment attends to itself and to the first of its row."""
        first_position = getattr(self.encoder.embeddings, "padding_idx", -1) + 1  # not 0 in RoBERTa
        entries = [
            torch.tensor(
                [
                    (token, position, index + 1)
                    for index, tokens in enumerate(row)
                    for position, token in enumerate(tokens, first_position + (len(row[0]) if index else 0))
                ]
            )
            for row in rows
        ]
        batch = nn.utils.rnn.pad_sequence(entries, batch_first=True).to(self.direction.device)
        token_ids, positions, segments = nn.functional.pad(batch, (0, 0, 0, -batch.shape[1] % 8)).unbind(-1)
        segments = segments - 1  # padding is segment -1
        is_visible = (segments[:, None] == 0) | (segments[:, None] == segments[:, :, None])
        bias = convert_mask_to_bias(is_visible[:, None], torch.float32)
        return self.encoder(input_ids=token_ids, position_ids=positions, attention_mask=bias)[0].float(), segments

    @cached_property
    def _supports_shared_context(self) -> bool:
        """Whether the encoder applies the mask and the positions: two equal segments must equal one."""
        context, sentence = self._tokenizer(list(PROBE_TEXTS))["input_ids"]

        def encode_probe() -> Tensor:
            states = self._encode_segments([[context, sentence, sentence], [context, sentence]])[0]
            repeated_states = states[0, len(context) + len(sentence) :][: len(sentence)]
            return torch.cat(
                [states[0, : len(context)], repeated_states - states[1, len(context) :][: len(sentence)]]
            ).flatten()[None]

        expected = self.encoder(input_ids=torch.tensor([context], device=self.direction.device))[0][0].float().cpu()
        expected = nn.functional.pad(expected, (0, 0, 0, len(sentence))).flatten()[None]
        return check_output(encode_probe, expected, torch.bfloat16)

    def _tokenize_stories(
        self, stories: Sequence[Sequence[str]], max_length: int | None = _MAX_TOKENS
    ) -> list[list[int]]:
        texts = [" ".join(normalize_story(story)) for story in stories]
        return list(self._tokenizer(texts, truncation=max_length is not None, max_length=max_length)["input_ids"])

    def _score_tokens(self, sequences: list[list[int]]) -> Tensor:
        batch = self._tokenizer.pad({"input_ids": sequences}, pad_to_multiple_of=4, return_tensors="pt")
        batch = batch.to(self.direction.device)
        mask = batch["attention_mask"]
        return ((self.encoder(**batch)[0].float() @ self.direction) * mask).sum(1) / mask.sum(1)


def has_scorer(model: str | Path) -> bool:
    return (get_model_directory(model) / WEIGHTS_FILE).is_file()


def normalize_story(story: Sequence[str]) -> list[str]:
    """Normalize spacing, case and names, so that they do not affect a story's score."""
    sentences = delexicalize_tokens(list(map(tokenize, story)))
    return NameMapper().delexicalize([" ".join(tokens) for tokens in sentences])
