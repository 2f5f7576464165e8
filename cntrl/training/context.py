"""The inputs of a transformer component's objective."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from cntrl.config.settings import ModelSettings
from cntrl.engine.hardware import Hardware
from cntrl.engine.weights import load_weights
from cntrl.training.transformer_data import StoryDataset


@dataclass(frozen=True)
class TrainingContext:
    dataset: StoryDataset
    settings: ModelSettings
    hardware: Hardware
    output_directory: Path
    initial_weights: Path | None = None
    """`MODEL/COMPONENT` of a trained model, to initialize from instead of the pretrained weights."""
    gradient_checkpointing: bool = False

    def load_initial_weights(self, module: nn.Module) -> None:
        """Load `initial_weights`, if set, for a component that is saved as one safetensors file."""
        if self.initial_weights:
            module.load_state_dict(load_weights(self.initial_weights.with_suffix(".safetensors")), strict=False)
