"""What the automatic metrics require of a domain."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from cntrl.common.formatting import format_list
from evalkit.metrics.base import Metric
from evalkit.study.domain import Domain
from evalkit.study.records import Output, Prompt
from evalkit.study.settings import SystemSettings


@dataclass(frozen=True)
class ScoringOptions:
    """How output files are read and scored."""

    reference_path: Path | None = None
    prompt_path: Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """A table's column for each role that the user named."""
    lexicon: str | None = None
    perplexity_model: SystemSettings | None = None
    scorer: str | None = None
    """The model that computes story scores, if they were requested."""


class ReferenceScores(NamedTuple):
    measurements: Mapping[str, Any]
    """Fields of `SystemSettings`, such as `perplexity` and `parameters`."""
    losses: Sequence[tuple[float, int]] = ()
    """The nats and the token count of each reference; empty if the system cannot score them."""


class ReferenceScorer(Protocol):
    def score_references(self, references: Sequence[Sequence[str]], seed: int) -> ReferenceScores:
        """Measure the likelihood of `references`, each a context followed by its continuation."""


class MetricDomain(Domain):
    metrics: Sequence[Metric[Any]]
    """Every metric, in the column order of the report."""
    summary_metrics: Sequence[Metric[Any]]
    """The columns that `evalkit metrics` prints."""
    tested_metrics: Sequence[Metric[Any]]
    size_plot_metrics: Sequence[Metric[Any]] = ()
    """The metrics that the report plots against the parameter count."""
    antonym_metrics: Sequence[Metric[Any]] = ()
    """The columns of the report's table of antonym variants."""
    tested_antonym_metrics: Sequence[Metric[Any]] = ()
    """The metrics on which two systems' variants are compared, where they share their originals and antonyms."""
    metric_note: str
    """The note under the report's table of metrics."""
    groups_tests_by_pair: bool = False
    """Whether paired tests are listed by pair of systems, rather than by metric."""
    supports_reference_file: bool = False
    supports_columns: bool = False
    """Whether `ScoringOptions.columns` and `prompt_path` apply."""
    supports_lexicon: bool = False
    supports_story_score: bool = False

    @property
    def count_header(self) -> str:
        """The header of the column that counts a system's outputs."""
        return self.name.capitalize()

    def get_metric(self, name: str) -> Metric[Any]:
        return {metric.name: metric for metric in self.metrics}[name]

    @abstractmethod
    def tokenize_outputs(self, outputs: Sequence[Output]) -> list[list[str]]:
        """Return the tokens that metrics count, for each of `outputs`."""

    def tokenize_reference(self, prompt: Prompt) -> list[str] | None:
        """Return the tokens of the prompt's reference, or `None` if it has none or no metric uses it."""
        return None

    @abstractmethod
    def format_signature(self, output_count: int) -> str:
        """Return the start of a system's signature: the tokenization and `output_count`."""

    def describe_metric_tests(self, tests: Sequence[tuple[str, str]]) -> str:
        """Return the methods sentence for `tests`, which holds the metric name and test name of each comparison."""
        descriptions = [f"{self.get_metric(name).display_name} ({test} test)" for name, test in dict(tests).items()]
        return (
            f"On shared prompts we compared {format_list(descriptions)}, with jackknife intervals, and Holm-corrected "
            f"them as a family of {len(tests)}, apart from the results of votes."
        )

    @abstractmethod
    def read_output_file(self, path: Path, options: ScoringOptions) -> list[Output]:
        """Return every row of a file, including empty outputs and variants. Ids are empty, and `system` may be."""

    @abstractmethod
    def match_prompts(self, outputs: Sequence[Output], options: ScoringOptions) -> tuple[list[Output], list[Prompt]]:
        """Return `outputs` with prompt ids that agree across systems, and the prompts that metrics need."""

    @abstractmethod
    def load_model(self, settings: SystemSettings) -> ReferenceScorer:
        """Load the model at `settings.source`."""

    @abstractmethod
    def compute_story_scores(self, outputs: Sequence[Output], scorer: str) -> list[float | None]:
        """Return each output's story score under the model `scorer`; `None` for an output that is only a prompt."""
