"""What generation requires of a domain."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evalkit.generation.systems import System
from evalkit.metrics.domain import MetricDomain
from evalkit.study.records import Output, Prompt
from evalkit.study.settings import SystemSettings

BUNDLED_PROMPTS = "bundled"


class GenerationDomain(MetricDomain):
    supports_antonym_test: bool = False
    default_systems: Mapping[str, str]
    """The sources, by name, of a new study for which no system is given. May be empty."""

    def find_lexicon(self, sources: Iterable[str]) -> str | None:
        """Return the first of `sources` that can serve as the study's lexicon."""
        return None

    def annotate_prompts(self, prompts: Sequence[Prompt], lexicon: str) -> list[Prompt]:
        """Return `prompts` with the fields that metrics need from `lexicon`."""
        return list(prompts)


class SentenceDomain(GenerationDomain):
    """A domain whose texts are lists of sentences. In any other they are strings, which `TextSources` reads."""

    @abstractmethod
    def read_prompts(self, source: str | Path) -> dict[str, Prompt]:
        """Return the distinct prompts of a file, or of `BUNDLED_PROMPTS`, by id."""

    @abstractmethod
    def read_system_outputs(self, path: Path, system_name: str, prompt_source: str | None) -> dict[str, Output]:
        """Return the first non-empty output of `system_name` for each prompt in a file, by prompt id."""

    @abstractmethod
    def extract_prompt(self, output: Output) -> Prompt:
        """Return the prompt that `output` answers, without a reference."""

    @abstractmethod
    def align_outputs(self, outputs: Mapping[str, Output], prompts: Mapping[str, Prompt]) -> dict[str, Output]:
        """Key `outputs` by the ids of the `prompts` that they answer. No output is assigned to two prompts."""

    @abstractmethod
    def get_expected_length(self, prompt: Prompt) -> int:
        """Return the usual length of `Output.sentences` for `prompt`."""

    @abstractmethod
    def parse_continuation(self, context: list[str], texts: list[str]) -> list[str]:
        """Return the sentences that follow `context`, from the `texts` that a user's function returned."""

    @abstractmethod
    def load_model(self, settings: SystemSettings, cache_directory: Path | None = None) -> System:
        """Load the model at `settings.source`. A chat model keeps its responses in `cache_directory`."""
