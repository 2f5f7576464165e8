"""The group of processes that a launcher such as torchrun starts. A single process imports no torch here."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_TIMEOUT = timedelta(hours=6)  # the main process may be embedding a knowledge base


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank. Communication goes through accelerate's `PartialState`, which connects on first use."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1

    @classmethod
    def from_environment(cls) -> "ProcessGroup":
        """Read the launcher's environment variables, without connecting to the other processes."""
        variables = os.environ
        if not {"RANK", "WORLD_SIZE", "LOCAL_RANK"} <= variables.keys():
            return cls()
        local_world_size = variables.get("LOCAL_WORLD_SIZE") or variables.get("LOCAL_SIZE") or 1  # torchrun, DeepSpeed
        return cls(*map(int, (variables["RANK"], variables["WORLD_SIZE"], variables["LOCAL_RANK"], local_world_size)))

    @property
    def is_main_process(self) -> bool:
        """Only the main process prints and writes results."""
        return self.rank == 0

    def init_backend(self) -> None:
        """Initialize `torch.distributed`. DeepSpeed needs it even in a single process."""
        from torch import distributed

        if self.world_size > 1:
            _get_accelerate_state()
        elif not distributed.is_initialized():
            store = distributed.HashStore()
            distributed.init_process_group(_select_backend(), timeout=_TIMEOUT, world_size=1, rank=0, store=store)

    def all_gather(self, value: Result) -> list[Result]:
        """Return every process's `value`, in rank order."""
        if self.world_size == 1:
            return [value]
        from accelerate.utils import gather_object

        self.init_backend()
        return gather_object([value])

    def barrier(self) -> None:
        if self.world_size > 1:
            _get_accelerate_state().wait_for_everyone()

    def main_process_first(self) -> AbstractContextManager[None]:
        """Run the block in the main process before the others, such as to fill a cache only once."""
        return _get_accelerate_state().main_process_first() if self.world_size > 1 else nullcontext()

    def map_items(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Distribute `items` round-robin over the processes, and yield all results in order in every process."""
        for start in range(0, len(items), self.world_size):
            local_items = items[start + self.rank : start + self.rank + 1]
            for results in self.all_gather([function(item) for item in local_items]):
                yield from results


def _get_accelerate_state() -> Any:
    import torch
    from accelerate import PartialState

    return PartialState(cpu=not torch.cuda.is_available(), backend=_select_backend(), timeout=_TIMEOUT)


def _select_backend() -> str:
    import torch

    return "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
