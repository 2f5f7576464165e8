"""The settings of a transformer model, as stored in its model.json, and the decoding settings."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cntrl.common.cache import STARTER_SOURCE
from cntrl.common.errors import InputError
from cntrl.common.files import read_json, write_text

FORMAT_VERSION = 1
BUNDLED_DIRECTORY = Path(__file__).parents[1] / "bundled"
DEFAULT_MODEL, GPT2_MODEL = "default", "cntrl-124m"
BUNDLED_MODELS = {DEFAULT_MODEL: BUNDLED_DIRECTORY / "model", GPT2_MODEL: BUNDLED_DIRECTORY / GPT2_MODEL}


def get_model_directory(model: str | Path) -> Path:
    return BUNDLED_MODELS.get(model, Path(model)) if isinstance(model, str) else model


def resolve_scoring_model(model: str | Path) -> str | Path:
    """For the story score, `default` is `GPT2_MODEL`: the score was weighted and validated with that generator."""
    return GPT2_MODEL if model == DEFAULT_MODEL else model


@dataclass(frozen=True)
class ModelSettings:
    """The architecture of a trained model. The field names are the keys of model.json."""

    preset: str = "default"
    """A key of `MODEL_PRESETS`, which determines the model's components and their token layout."""
    base: str = "openai-community/gpt2"
    keyword_base: str | None = None
    """The pretrained model of the `paper` preset's keyword predictor, if it differs from `base`."""
    ranker_base: str | None = None
    """The pretrained model of the `paper` preset's ranker. The default ranker uses `encoder`."""
    planning: str = "dynamic"
    knowledge: str = STARTER_SOURCE
    """The default knowledge base for generation."""
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    scorer: str = "cross-encoder/nli-MiniLM2-L6-H768"
    lora_rank: int = 32
    """0 selects full fine-tuning."""
    encoder_lora_rank: int = 8
    """The LoRA rank of the ranker and the scorer."""
    most_facts: int = 2
    """The maximum number of facts per training sentence. The default preset samples a count up to this."""
    decoding: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Fields of `Decoding` that replace those of the `default` decoding preset for this model."""

    @property
    def predictor_base(self) -> str:
        return self.keyword_base or self.base

    @property
    def decoding_preset(self) -> str:
        """The key in `PRESETS` of the model's default decoding."""
        return "default" if self.preset == "default" else "paper"

    def get_decoding(self, preset: str | None = None, *, has_knowledge: bool = False) -> "Decoding":
        """Return this model's settings for the decoding `preset`, which defaults to `decoding_preset`.

        With `has_knowledge`, the user named a knowledge base, so a model that omits facts by default uses them.
        """
        preset = preset or self.decoding_preset
        decoding = dataclasses.replace(PRESETS[preset], **(self.decoding if preset == "default" else {}))
        return dataclasses.replace(decoding, facts=decoding.facts or int(has_knowledge))

    def validate_options(self) -> None:
        """Raise `InputError` for a setting that the preset would ignore."""
        defaults = MODEL_PRESETS[self.preset]
        paper_options = {
            "--keyword-base": self.keyword_base != defaults.keyword_base,
            "--ranker-base": self.ranker_base != defaults.ranker_base,
            "--planning": self.planning != defaults.planning,
            "--without-knowledge": defaults.most_facts and not self.most_facts,
        }
        for option, is_set in paper_options.items():
            if self.preset != "paper" and is_set:
                raise InputError(f"{option} is a setting of the paper's model. Add --preset paper.")
        if self.preset == "guan" and self.lora_rank:
            raise InputError("The guan preset trains every weight. Remove --lora-rank.")

    @classmethod
    def load_if_present(cls, model: str | Path) -> "ModelSettings | None":
        """Return the settings of `model`, or `None` unless it is bundled or a directory from `cntrl train`."""
        directory = get_model_directory(model)
        return cls.load_from_directory(directory) if (directory / "model.json").is_file() else None

    def save_to_directory(self, directory: Path) -> None:
        values = {"format": FORMAT_VERSION, **dataclasses.asdict(self)}
        write_text(directory / "model.json", json.dumps(values, indent=2) + "\n")

    @classmethod
    def load_from_directory(cls, directory: Path) -> "ModelSettings":
        path = directory / "model.json"
        values = read_json(path)
        try:
            if values.pop("format") > FORMAT_VERSION:
                raise InputError(f"{directory} was trained by a later release. Upgrade cntrl-evalkit.")
            if "kind" in values:
                raise InputError(
                    f"{directory} is a recurrent model, for `cntrl generate` and studies. Give a transformer model."
                )
            settings = cls(**values)
            settings.get_decoding("default")  # raises for an unknown key
            return settings
        except (TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it, or train the model again.") from error


MODEL_PRESETS = {
    "default": ModelSettings(most_facts=1),
    "paper": ModelSettings("paper", ranker_base="google-bert/bert-large-uncased", lora_rank=0, most_facts=10),
    "gpt2": ModelSettings("gpt2", lora_rank=0, most_facts=0),
    "guan": ModelSettings("guan", lora_rank=0, most_facts=0),
}


@dataclass(frozen=True)
class Decoding:
    """Decoding settings. The defaults are the paper's plain top-k sampling; `PRESETS["default"]` adds the rest.

    Attributes:
        top_k: The number of most probable tokens to sample from.
        temperature: The sampling temperature for sentences; 0 is greedy.
        keyword_temperature: The sampling temperature for predicted keywords.
        one_keyword: Predict one keyword per sentence. Incompatible keywords are the main cause of garbled sentences.
        facts: The number of facts per sentence. A model of the `paper` preset uses the number it was trained with.
        keyword_penalty: Subtracted from the logit of a keyword that already occurs in the story.
        sentence_penalty: Subtracted from the logit of a content word that already occurs in the sentence.
        phrase_penalty: The maximum subtracted from the logit of a word that would complete a stock phrase.
        candidates: The number of candidates sampled per sentence, of which the best is kept.
        likelihood_weight: The weight of a candidate's total log-probability, relative to the scorer's output.
        stock_penalty: Subtracted from a candidate's score, multiplied by its fraction of stock phrases.
        avoid_repeats: Resample a sentence that is incomplete or repeats a 4-gram of its story.
        force_keywords: Resample a sentence, with an increasing logit bias, until it contains the user's keywords.
        pruned_share: The fraction of candidates, the least probable, that are dropped after three tokens.
        ban_crude_words: Resample a sentence that has an obscenity or a slur which the user did not type.
    """

    top_k: int = 40
    temperature: float = 0.7
    keyword_temperature: float = 0.7
    one_keyword: bool = False
    facts: int = 1
    keyword_penalty: float = 0
    sentence_penalty: float = 0
    phrase_penalty: float = 0
    candidates: int = 1
    likelihood_weight: float = 0.1
    stock_penalty: float = 0
    avoid_repeats: bool = False
    force_keywords: bool = False
    pruned_share: float = 0
    ban_crude_words: bool = False


PRESETS = {
    "default": Decoding(
        temperature=0.62,
        keyword_temperature=0.95,
        one_keyword=True,
        keyword_penalty=1.5,
        sentence_penalty=5,
        phrase_penalty=4,
        candidates=6,
        stock_penalty=23,
        avoid_repeats=True,
        force_keywords=True,
        pruned_share=1 / 3,
        ban_crude_words=True,
    ),
    "paper": Decoding(),
}
