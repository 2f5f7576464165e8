"""The trainable components of each transformer preset, in training order. The command line calls them parts."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from cntrl.config.settings import ModelSettings
from cntrl.training.config import TrainingConfig
from cntrl.training.context import TrainingContext
from cntrl.training.loop import Objective
from cntrl.training.objectives.baselines import FactObjective, MultiTaskObjective, StoryObjective
from cntrl.training.objectives.generator import GeneratorObjective
from cntrl.training.objectives.paper import ConditionalObjective, KeywordObjective
from cntrl.training.objectives.ranker import BertRankerObjective, RankerObjective
from cntrl.training.objectives.scorer import create_scorer_objective


class Component(NamedTuple):
    create_objective: Callable[[TrainingContext], Objective]
    config: TrainingConfig
    depends_on: tuple[str, ...]
    """The attributes of `ModelSettings` that its weights depend on. The first names its pretrained model."""
    tokens_per_example: int
    """An approximate count, for the memory estimate."""
    time_share: float = 9
    """Its weight in the division of --minutes. With 0, it is trained only if --part names it."""


# From the paper's Appendices A.1 and A.2. The paper gives no batch size, and Guan et al. give no epoch count.
_PAPER_CONFIG = TrainingConfig(
    batch_size=32,
    learning_rate=1e-4,
    epochs=5,
    micro_batch=4,
    decay_learning_rate=False,
    betas=(0.9, 0.999),
    weight_decay=0,
    max_gradient_norm=5,
)
_PAPER_RANKER_CONFIG = replace(_PAPER_CONFIG, epochs=1, weight_decay=0.01, max_gradient_norm=1)
_GPT2_CONFIG = replace(_PAPER_CONFIG, micro_batch=16)
_GUAN_KNOWLEDGE_CONFIG = replace(_PAPER_CONFIG, epochs=1, micro_batch=32)
_GUAN_GENERATOR_CONFIG = replace(_PAPER_CONFIG, batch_size=10, micro_batch=10)
_PAPER_DEPENDENCIES = ("lora_rank", "planning", "most_facts")

_COMPONENTS_BY_PRESET = {
    "default": {
        "ranker": Component(RankerObjective, TrainingConfig(32, 2e-3), ("encoder",), 24, time_share=1),
        "generator": Component(
            GeneratorObjective, TrainingConfig(12, 1e-3, validations=10), ("base", "lora_rank"), 110
        ),
        "scorer": Component(create_scorer_objective, TrainingConfig(8, 1e-3), ("scorer",), 120, time_share=0),
    },
    "paper": {
        "ranker": Component(BertRankerObjective, _PAPER_RANKER_CONFIG, ("ranker_base", "encoder"), 800, time_share=4),
        "keywords": Component(KeywordObjective, _PAPER_CONFIG, ("predictor_base", *_PAPER_DEPENDENCIES), 400),
        "generator": Component(ConditionalObjective, _PAPER_CONFIG, ("base", *_PAPER_DEPENDENCIES), 450),
    },
    "gpt2": {"generator": Component(StoryObjective, _GPT2_CONFIG, ("base", "lora_rank"), 60)},
    "guan": {
        "knowledge": Component(FactObjective, _GUAN_KNOWLEDGE_CONFIG, ("base",), 10, time_share=3),
        "generator": Component(MultiTaskObjective, _GUAN_GENERATOR_CONFIG, ("base",), 240),
    },
}


def get_components(settings: ModelSettings) -> dict[str, Component]:
    """Return the components by name. The `paper` preset without knowledge has no ranker."""
    components = dict(_COMPONENTS_BY_PRESET[settings.preset])
    if settings.preset == "paper" and not settings.most_facts:
        del components["ranker"]
    return components
