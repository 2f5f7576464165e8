"""The schema of study.toml. The field names are its keys."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cntrl.common.kinds import Kind
from cntrl.config.settings import DEFAULT_MODEL, GPT2_MODEL
from evalkit.protocol.messages import Messages
from evalkit.study.tasks import Task

FORMAT_VERSION = 1
DEFAULT_KIND = Kind.STORIES
_GPT2_MILLION_PARAMETERS = 124


class DisplayMode(StrEnum):
    """How stored text is formatted for raters, judges and the report's examples."""

    VERBATIM = "verbatim"
    """Well-formed text is unchanged. Tokenized, lower-cased or delexicalized text is repaired."""
    UNIFORM = "uniform"
    """The text of every system gets the same normalization, so that its form does not identify the system."""
    LEGACY = "legacy"
    """The normalization of HITs that were published before this setting existed. It never changes."""


class SystemSettings(BaseModel):
    """A `[systems.NAME]` table: the source of a system's outputs, and the measurements taken during generation."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    source: str
    seed: int = 0
    preset: Literal["default", "paper"] | None = None
    knowledge: str | None = None
    """If `preset` or `knowledge` is unset, the model's own setting applies."""
    placebo_share: float = 0.2
    antonyms_of: str | None = None
    """The system whose outputs this one continues in the antonym test, instead of its own."""
    variants_only: int | None = Field(default=None, ge=1)
    """If set, the system has no outputs but its variants, for at most this many outputs of `antonyms_of`."""
    columns: dict[str, str] | None = None
    """For a table, the column of each role: `id`, `prompt`, `output`, `system` or `reference`."""
    parameters: int | None = None
    perplexity: float | None = None
    perplexity_signature: str | None = None
    perplexity_is_bound: bool | None = None
    """Whether `perplexity` is an upper bound on the true value."""
    vocabulary: str | None = None
    """A digest of the word list or tokenizer whose tokens `perplexity` counts."""
    story_score: float | None = None
    without_antonym: int | None = None
    """The number of outputs in which no keyword had an antonym; unset if the system takes no keywords."""

    @property
    def takes_antonym_test(self) -> bool:
        return self.without_antonym is not None or self.variants_only is not None

    @property
    def model_source(self) -> str:
        """The `source` to load. In earlier releases, `default` was the model that is now `GPT2_MODEL`."""
        is_gpt2 = self.source == DEFAULT_MODEL and (self.parameters or 0) // 10**6 == _GPT2_MILLION_PARAMETERS
        return GPT2_MODEL if is_gpt2 else self.source

    @property
    def identity(self) -> tuple[object, ...]:
        """The fields that distinguish two systems regardless of their names."""
        return self.source, self.seed, self.preset, self.knowledge


class CrowdSettings(BaseModel):
    """The `[crowd]` table: sample sizes, quality checks, pay and eligibility."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    items: int = Field(default=200, ge=1)
    raters_per_item: int = Field(default=5, ge=1, le=1000)
    max_rater_share: float = Field(default=0.1, gt=0, le=1)
    """The maximum fraction of a comparison's votes that one rater may contribute."""
    one_task_per_rater: bool = True
    consent: str = Field(default="", min_length=1)
    """If study.toml does not set it, `StudyDirectory.read_settings` substitutes the domain's text."""

    run_minutes: int = Field(default=10, ge=3, le=120)
    """The maximum expected duration of a rater's session, including consent and instructions."""
    minutes_to_answer: int = Field(default=10, ge=1, le=1440)
    """The timeout after which an unanswered HIT is assigned to another rater."""
    hits_per_check: int = Field(default=10, ge=0)
    """A session has one attention check per this many HITs, rounded up; 0 disables the checks."""
    failed_checks_allowed: int = Field(default=0, ge=0)

    hourly_rate: float = Field(default=12, ge=6)
    """In the currency of the Prolific account. Prolific's minimum is £6 or $8."""
    currency: str = Field(default="USD", pattern="^[A-Z]{3}$")
    """The ISO 4217 code of the currency of `hourly_rate`."""
    fee: float = Field(default=0.333, ge=0, le=1)
    """Prolific's fee as a fraction of the rewards, for offline cost estimates."""
    approval_rate_over: int = Field(default=90, ge=0, lt=100)
    approved_over: int = Field(default=1000, ge=0)
    countries: list[str] = ["United States"]
    prolific_project: str | None = None
    messages: Messages = Messages()
    """The `[crowd.messages]` table: the pages' fixed strings."""


class StudySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = FORMAT_VERSION
    id: str
    """A random id that separates this study's HITs from other studies' on a shared server."""
    kind: Kind = DEFAULT_KIND
    """The name of the study's domain."""
    display: DisplayMode | None = None
    """If unset, `StudyDirectory.read_contents` substitutes the mode of the published HITs, or else `verbatim`."""
    lexicon: str | None = None
    """The prepared data or the model that supplied the topic words and entities of dialogue prompts."""
    seed: int = 0
    prompts: str | None = None
    """The file that the prompts were sampled from, or `bundled`; unset if they came from the systems' own files."""
    systems: dict[str, SystemSettings] = {}
    """The order matters: by default, the first system is compared with each of the others."""
    tasks: dict[str, Task] = {}
    """User-defined tasks, in addition to the domain's built-in ones."""
    crowd: CrowdSettings = CrowdSettings()


def format_validation_error(error: ValidationError) -> str:
    """Format the first violation in `error` as a sentence that starts with its key."""
    violation = error.errors()[0]
    location = ".".join(map(str, violation["loc"]))
    is_unknown_key = violation["type"] == "extra_forbidden"
    reason = "no such setting" if is_unknown_key else violation["msg"].removeprefix("Value error, ").rstrip(".")
    return f"`{location}`: {reason}." if location else f"{reason}."
