"""The result classes of an analysis. Their field names are the keys of `report --json`; see `serialization`."""

from dataclasses import dataclass, field
from typing import Any

from evalkit.analysis.design_results import DesignSummary
from evalkit.stats.agreement import Tally
from evalkit.stats.variance import ALPHA
from evalkit.study.form import FormAssessment
from evalkit.study.votes import Origin

ITEMS_AND_RATERS_TEST = "items and raters"
FIXED_RATERS_TEST = "items, for these raters only"
ITEMS_ONLY_TEST = "items only (no rater ids)"


@dataclass(frozen=True)
class TestResult:
    """A two-sided test of the difference between two systems. `effect` is positive if `system_a` scores higher."""

    effect: float
    ci_low: float
    ci_high: float
    p_value: float
    test: str
    detectable_gap: float | None
    """The true effect that would be detected with 80% power, at the strictest level in the family."""
    p_adjusted: float = 1.0
    """Holm-adjusted by `adjust_family`, which never lowers the initial value."""

    @property
    def is_significant(self) -> bool:
        return self.p_adjusted < ALPHA

    @property
    def verdict(self) -> str:
        if not self.is_significant:
            return "inconclusive"
        return "a" if self.effect > 0 else "b"


@dataclass(frozen=True)
class SampleSize:
    """The data that an estimate uses. It omits votes after a sequential stop and a curtailed item's later votes."""

    votes: int
    items: int
    raters: int | None


@dataclass(frozen=True)
class IntervalEstimate:
    """An estimate with its 95% confidence interval. An infinite bound is `None`."""

    estimate: float
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class JudgeAssistance:
    """How model judges narrowed the interval of an estimate of people's votes, or why they did not."""

    judges: list[str]
    judged_items: int
    rated_items: int
    """The judged items that people also rated."""
    unused_reason: str | None = None
    """Why the estimate uses people's votes alone, as a clause. `None` if it uses the judges."""
    coefficient: float = 0.0
    correlation: float | None = None
    """Between the judges' mean and one person's vote."""
    efficiency: float = 1.0
    """The variance without the judges divided by the variance with them. It can be slightly below 1."""
    votes_saved: int = 0
    """The additional votes that people would need to give for the same precision without the judges."""
    unassisted: IntervalEstimate | None = None
    """A comparison's effect from people's votes alone."""


@dataclass(frozen=True)
class LengthAdjustment:
    """The lengths of two systems' rated outputs, and their effect at equal length."""

    mean_length_a: float
    mean_length_b: float
    """In characters."""
    adjusted_effect: IntervalEstimate | None
    """`None` if there are too few items, or if one system's output is nearly always the longer."""


@dataclass(frozen=True)
class Comparison:
    """Two systems on a pairwise task. Votes are coded for `system_a`, wherever it was displayed."""

    task: str
    system_a: str
    system_b: str
    wins: int
    losses: int
    ties: int
    sign_test_p: float
    outcome: TestResult
    raters: int | None
    tally: Tally
    dawid_skene: dict[str, int] | None
    a_shown_first: int | None
    """The number of votes for which `system_a` was displayed first; `None` if the display order is not recorded."""
    effect_sample: SampleSize
    position_adjusted: bool
    """False if the votes cannot separate position from system, so that the effect includes any position bias."""
    judge_assistance: JudgeAssistance | None = None
    """`None` if no model judge rated this pair."""
    identical_items: int = 0
    """Prompts on which the two outputs are identical and have no vote. The effect counts them as ties."""
    grade_counts: dict[str, int] | None = None
    """For graded votes: the count of each answer from `a3` to `b3`, where `a` is `system_a`."""
    length: LengthAdjustment | None = None
    """`None` if the texts are not known."""

    @property
    def winner(self) -> str | None:
        return {"a": self.system_a, "b": self.system_b}.get(self.outcome.verdict)


@dataclass(frozen=True)
class Rating:
    """One system on a task that displays one output."""

    task: str
    system: str
    placebo: bool
    mean: IntervalEstimate | None
    """The mean score on a scale, or the proportion of votes for the task's `success`."""
    majority_rate: IntervalEstimate | None
    """The proportion of items whose majority is `success`, as in Xu et al. (2020)."""
    test: str
    raters: int | None
    tally: Tally
    dawid_skene: dict[str, int] | None
    mean_sample: SampleSize


@dataclass(frozen=True)
class ScoreDifference:
    """The difference between two systems' ratings, or between their scores on an automatic metric."""

    task: str
    """The name of the task or of the metric."""
    system_a: str
    system_b: str
    shared_prompts: int
    outcome: TestResult
    raters: int | None = None
    placebo: bool = False
    """Whether `system_b` is the placebo of `system_a`."""
    unshared_prompts: int | None = None
    """For ratings: the number of prompts on which only one of the two systems was rated."""
    paired: bool = True
    """Whether the test uses only the shared prompts. False for a placebo, and for systems that share none."""
    effect_sample: SampleSize | None = None
    shared_antonyms: int | None = None
    """For two systems in the antonym test: the shared prompts on which they had the same story, keyword and antonym."""

    @property
    def has_different_antonyms(self) -> bool:
        return self.shared_antonyms is not None and self.shared_antonyms < self.shared_prompts


@dataclass(frozen=True)
class ControlRate:
    """One system's rate in the antonym test, on the variants that its decoder did or did not force."""

    system: str
    forced: bool
    items: int
    majority_rate: IntervalEstimate | None


@dataclass(frozen=True)
class SystemRank:
    """One system's Bradley-Terry strength on a pairwise task."""

    task: str
    system: str
    strength: IntervalEstimate
    votes_won: int
    votes_lost: int
    best_worst_score: float
    """Votes won minus votes lost, as a percentage of the system's votes."""


@dataclass(frozen=True)
class LeaderboardEntry:
    """One system's mean vote against the field, from -1 to 1. The rank intervals of all systems hold jointly."""

    task: str
    system: str
    score: float
    ci_low: float
    ci_high: float
    rank_low: int
    """The best rank that is consistent with the significant differences. Rank 1 is the highest score."""
    rank_high: int
    votes: int


@dataclass(frozen=True)
class LeaderboardDifference:
    """The score of `system_a` minus that of `system_b`, and their cell of the head-to-head matrix."""

    task: str
    system_a: str
    system_b: str
    outcome: TestResult
    head_to_head: IntervalEstimate | None = None
    """The effect of the pair's own `Comparison`. `None` if the pair has no votes."""
    disagrees: bool = False
    """Whether the head-to-head verdict differs from that of the scores, by more than sampling error explains."""

    @property
    def winner(self) -> str | None:
        return {"a": self.system_a, "b": self.system_b}.get(self.outcome.verdict)


@dataclass(frozen=True)
class LeaderboardSummary:
    """The basis of one task's leaderboard. Every pairwise task with three or more systems has one."""

    task: str
    unavailable_reason: str | None = None
    """Why the task has no leaderboard, as a clause. `None` if it has one."""
    opponents: list[str] = field(default_factory=list)
    """The field: the systems that were compared with every other system."""
    missing_pairs: list[list[str]] = field(default_factory=list)
    """The pairs that lack votes on two prompts and by two raters."""
    omitted_systems: list[str] = field(default_factory=list)
    """The systems that lack too many pairs to be scored."""
    test: str | None = None
    sample: SampleSize | None = None
    position_adjusted: bool = False
    judge_assistance: JudgeAssistance | None = None


@dataclass(frozen=True)
class TaskSummary:
    """All votes of one task. Pairwise answers are counted by display position."""

    task: str
    kind: str
    question: str
    success: str | None
    raters: int | None
    tally: Tally
    median_seconds: float | None
    median_reward: float | None
    currency: str
    mean: float | None = None
    alpha_ordinal: float | None = None
    alpha_interval: float | None = None
    position_bias: TestResult | None = None


@dataclass(frozen=True)
class RaterSummary:
    rater: str
    votes: int
    excluded: int
    median_seconds: float | None
    agreement: float | None
    """The proportion of other raters' votes on the same items that match this rater's."""
    chose_first: float | None
    checks: int
    checks_failed: int
    flags: list[str] = field(default_factory=list)
    """Why the rater's included votes look inattentive."""


@dataclass(frozen=True)
class ChangedVerdict:
    family: str
    """The field of `Results` that holds the test."""
    task: str
    system_a: str
    system_b: str
    verdict: str
    verdict_without: str | None
    """Also `unfinished` if a stopping rule would not have stopped yet; `None` if the test has no votes left."""


@dataclass(frozen=True)
class RaterSensitivity:
    """The analysis without the flagged `raters`, who gave `votes` of the included votes."""

    raters: list[str]
    votes: int
    tests: int
    changes: list[ChangedVerdict]


@dataclass(frozen=True)
class HumanAgreement:
    """A judge and people on the items that both voted on."""

    items: int
    agreement: IntervalEstimate
    """How often a vote of the judge and a person's vote on one item are the same."""
    chance: float
    """The `agreement` that is expected if the judge's votes are unrelated to the items."""
    between_people: IntervalEstimate | None = None
    between_people_items: int = 0
    chose_longer: float | None = None
    """People's counterpart of `JudgeAudit.chose_longer`."""
    excess_length_preference: IntervalEstimate | None = None
    """The judge's mean vote for the longer output, minus people's."""


@dataclass(frozen=True)
class JudgeAudit:
    """One model judge on one task."""

    task: str
    judge: str
    models: list[str]
    prompt_versions: list[str]
    has_current_wording: bool
    missing: dict[str, int]
    """The number of answers that gave no vote, by cause."""
    own_systems: list[str]
    """The systems under test that are the judge's own model."""
    votes: int = 0
    items: int = 0
    chose_first: float | None = None
    position_bias: TestResult | None = None
    chose_longer: IntervalEstimate | None = None
    """The share of votes for the longer output. Ties and outputs of equal length are omitted."""
    order_agreement: IntervalEstimate | None = None
    """The share of items with the same verdict in both display orders. `order_chance` is its chance level."""
    order_chance: float | None = None
    people: HumanAgreement | None = None
    is_better_than_chance: bool | None = None
    """By `people`. Without it: False if `order_agreement` is not significantly above chance, and otherwise unknown."""


@dataclass(frozen=True)
class Results:
    origin: Origin | None
    systems: list[dict[str, Any]] = field(default_factory=list)
    kind: str | None = None
    """The name of the study's domain; `None` for votes without a study."""
    comparisons: list[Comparison] = field(default_factory=list)
    ratings: list[Rating] = field(default_factory=list)
    rating_differences: list[ScoreDifference] = field(default_factory=list)
    control_rates: list[ControlRate] = field(default_factory=list)
    """Only for the systems that have a rated variant whose antonym was forced."""
    metric_differences: list[ScoreDifference] = field(default_factory=list)
    rankings: list[SystemRank] = field(default_factory=list)
    leaderboard: list[LeaderboardEntry] = field(default_factory=list)
    """By task, highest score first."""
    leaderboard_differences: list[LeaderboardDifference] = field(default_factory=list)
    leaderboard_summaries: list[LeaderboardSummary] = field(default_factory=list)
    tasks: list[TaskSummary] = field(default_factory=list)
    raters: list[RaterSummary] = field(default_factory=list)
    judges: list[JudgeAudit] = field(default_factory=list)
    form: FormAssessment | None = None
    """How the texts were displayed. `None` if the study has no outputs."""
    flagged_raters: RaterSensitivity | None = None
    excluded: dict[str, int] = field(default_factory=dict)
    design: DesignSummary | None = None
    warnings: list[str] = field(default_factory=list)

    def get_task(self, name: str) -> TaskSummary:
        return next(summary for summary in self.tasks if summary.task == name)
