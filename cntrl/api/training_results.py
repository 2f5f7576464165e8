"""The results of `prepare_data`, `train_model` and `estimate_memory`."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def _build_frame(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd  # imported on use, because the commands do not need it

    return pd.DataFrame(rows)


@dataclass(frozen=True)
class PreparationResult:
    """The result of `prepare_data`.

    Attributes:
        directory: The prepared data, to pass to `train_model`.
        counts: The numbers of `train` and `valid` examples, of `facts`, and of training examples that were dropped
            because they are also validation examples (`dropped_as_in_valid`). Data for the recurrent presets also has
            `dropped_as_too_long` and the vocabulary size `words`.
    """

    directory: Path
    counts: Mapping[str, int]

    def to_dict(self) -> dict[str, int]:
        """Return the output of `cntrl prepare --json`."""
        return dict(self.counts)

    def _repr_html_(self) -> str:
        return _build_frame([{"directory": self.directory, **self.counts}]).to_html(index=False)


@dataclass(frozen=True, repr=False)
class TrainingResult:
    """The result of `train_model`.

    Attributes:
        directory: The model directory.
        records: For each trained part, the `steps`, `examples` and `minutes` used, the `best` validation metrics and
            the `history` of all validations.
        untrained_parts: The parts that were saved untrained, because the data has no examples for them.
    """

    directory: Path
    records: Mapping[str, Mapping[str, Any]]
    untrained_parts: tuple[str, ...] = ()

    @property
    def history(self) -> "pd.DataFrame":
        """One row per part and validation: `part`, `step`, `training_loss`, `loss` and the part's other metrics."""
        return _build_frame(
            [{"part": part, **metrics} for part, record in self.records.items() for metrics in record["history"]]
        )

    @property
    def best(self) -> "pd.DataFrame":
        """One row per part, with the `step` and validation metrics of the saved weights."""
        return _build_frame([{"part": part, **record["best"]} for part, record in self.records.items()])

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `cntrl train --json`."""
        return copy.deepcopy(dict(self.records))

    def __repr__(self) -> str:
        return f"TrainingResult(directory={str(self.directory)!r}, parts={list(self.records)})"

    def _repr_html_(self) -> str:
        return self.best.to_html(index=False, na_rep="")


@dataclass(frozen=True)
class MemoryPlan:
    """The estimated memory use of one configuration.

    Attributes:
        options: The options of `cntrl train` that select the configuration.
        gpu_gib: GiB per GPU.
        host_gib: GiB of host memory per node.
        fits: Whether both are within the machine's memory.
    """

    options: str
    gpu_gib: float
    host_gib: float
    fits: bool


@dataclass(frozen=True, repr=False)
class MemoryReport:
    """The result of `estimate_memory`.

    Attributes:
        model: The generator's pretrained model.
        parameter_count: Its number of parameters.
        micro_batch: The number of stories per forward pass.
        plans: The configurations, roughly from fastest to slowest.
    """

    model: str
    parameter_count: int
    micro_batch: int
    plans: tuple[MemoryPlan, ...]

    @property
    def table(self) -> "pd.DataFrame":
        """One row per plan."""
        return _build_frame(list(map(asdict, self.plans)))

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `cntrl memory --json`."""
        return {
            "model": self.model,
            "parameters": self.parameter_count,
            "micro_batch": self.micro_batch,
            "plans": list(map(asdict, self.plans)),
        }

    def __repr__(self) -> str:
        fitting_count = sum(plan.fits for plan in self.plans)
        return f"MemoryReport(model={self.model!r}, {fitting_count} of {len(self.plans)} plans fit)"

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False, float_format="{:.1f}".format)
