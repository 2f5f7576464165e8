"""The interface between the trainer and a model family, and the training files of a model directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from cntrl.training.config import TrainingConfig
from cntrl.training.loop import Objective


class TrainingPlan(Protocol):
    """A request that is resolved against its data and its output directory."""

    @property
    def configs(self) -> Mapping[str, TrainingConfig]:
        """The components to train, in order."""

    @property
    def identity(self) -> Mapping[str, str]:
        """The values that a checkpoint must match to be resumed."""

    def check_requirements(self) -> None:
        """Raise an `InputError` if training cannot succeed. This is called before the output directory is changed."""

    def initialize_output(self) -> None:
        """Write the settings and any reused files to the output directory."""

    def create_objective(self, component_name: str) -> Objective: ...


def build_identity(dataset_digest: str) -> dict[str, str]:
    return {"data set": dataset_digest}


def get_record_path(model_directory: Path, component_name: str) -> Path:
    """Return the path of the training record, whose existence marks the component as finished."""
    return model_directory / f"{component_name}_training.json"


def get_checkpoint_path(model_directory: Path, component_name: str) -> Path:
    return model_directory / "checkpoints" / f"{component_name}.pt"
