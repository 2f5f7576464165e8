"""A snapshot of a running collection: the votes that each item has, lacks and has open assignments for."""

from collections.abc import Mapping
from dataclasses import dataclass

from evalkit.collection.study_client import Activity, Hit
from evalkit.design.groups import GroupProgress, ItemGroup
from evalkit.design.pricing import RaterSession, plan_sessions
from evalkit.study.settings import CrowdSettings
from evalkit.study.storage.publications import GroupRecord


@dataclass(frozen=True)
class CollectionState:
    """Covers the groups of the current command and those that earlier commands published."""

    activity: Activity
    records: Mapping[ItemGroup, GroupRecord]
    progress: Mapping[ItemGroup, GroupProgress]
    hits: Mapping[tuple[ItemGroup, str], list[Hit]]
    """By group and item id."""
    missing: Mapping[ItemGroup, Mapping[str, int]]
    """By item id, the number of votes still required, including those of pending assignments."""

    @property
    def vote_count(self) -> int:
        return sum(len(progress.votes) for progress in self.progress.values())

    @property
    def excluded_count(self) -> int:
        return sum(len(progress.excluded) for progress in self.progress.values())

    @property
    def remaining_count(self) -> int:
        return sum(sum(counts.values()) for counts in self.missing.values())

    @property
    def is_finished(self) -> bool:
        return not self.remaining_count and not any(progress.pending for progress in self.progress.values())

    @property
    def rater_caps(self) -> dict[ItemGroup, int]:
        return {group: record.rater_cap for group, record in self.records.items()}

    def plan_sessions(self, settings: CrowdSettings, paid_minutes: int | None) -> dict[str, RaterSession]:
        """Plan each task's session. Prolific's reward is fixed on publishing, so sessions must fit `paid_minutes`."""
        minutes = paid_minutes or settings.run_minutes
        return plan_sessions(self.rater_caps, settings.model_copy(update={"run_minutes": minutes}))

    def compute_assignment_deficit(self, group: ItemGroup, item_id: str) -> int:
        """Return how many assignments the item needs beyond those pending or available; negative for a surplus."""
        required_count = max(0, self.missing[group].get(item_id, 0) - self.progress[group].pending.get(item_id, 0))
        return required_count - sum(hit.available for hit in self.hits.get((group, item_id), []))
