"""The domain of whole stories that continue a first sentence (Xu et al. 2020)."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cntrl.common.kinds import Kind
from cntrl.config.settings import BUNDLED_DIRECTORY, DEFAULT_MODEL
from cntrl.text.names import delexicalize_tokens, lowercase_token
from cntrl.text.prompts import DEFAULT_SENTENCE_COUNT
from cntrl.text.tokens import is_placeholder, tokenize
from evalkit.domains import story_files
from evalkit.domains.base import BaseDomain
from evalkit.domains.sentence_display import StoryDisplay
from evalkit.domains.story_tasks import STORY_CONSENT, STORY_TASKS, get_check_story
from evalkit.generation.domain import BUNDLED_PROMPTS
from evalkit.metrics.domain import ScoringOptions
from evalkit.metrics.keywords import ANTONYM_CHOICE, ANTONYM_FORCING, ANTONYM_USE, KEYWORD_REMOVAL
from evalkit.metrics.model_scores import PERPLEXITY, STORY_SCORE
from evalkit.metrics.ngrams import DISTINCT_1, DISTINCT_2, DISTINCT_4, MEAN_LENGTH, REPEAT_4
from evalkit.metrics.tokenization import tokenize_with_clusters
from evalkit.stats.paired_metrics import PERMUTATION_COUNT
from evalkit.study.contents import StudyContents
from evalkit.study.display import StudyDisplay
from evalkit.study.records import Output, Prompt

DEFAULT_SYSTEMS = {"cntrl": DEFAULT_MODEL, "gpt2-zero-shot": "openai-community/gpt2"}
_MIN_DELEXICALIZED_SHARE = 0.2


class StoryDomain(BaseDomain):
    tasks = STORY_TASKS
    consent = STORY_CONSENT
    recruitment_title = "Read and rate short stories"
    default_systems = DEFAULT_SYSTEMS
    supports_antonym_test = True
    supports_story_score = True

    metrics = (
        *(PERPLEXITY, REPEAT_4, DISTINCT_4, DISTINCT_1, DISTINCT_2),
        *(MEAN_LENGTH, STORY_SCORE, ANTONYM_USE, ANTONYM_CHOICE, ANTONYM_FORCING, KEYWORD_REMOVAL),
    )
    summary_metrics = (MEAN_LENGTH, REPEAT_4, DISTINCT_2, DISTINCT_4, PERPLEXITY, STORY_SCORE)
    tested_metrics = (REPEAT_4, DISTINCT_4)
    size_plot_metrics = (PERPLEXITY, REPEAT_4, DISTINCT_4)
    antonym_metrics = (REPEAT_4, DISTINCT_4, ANTONYM_USE, ANTONYM_CHOICE, ANTONYM_FORCING, KEYWORD_REMOVAL)
    tested_antonym_metrics = (ANTONYM_CHOICE,)
    metric_note = "Repeat, distinct and consistency are in percent; length is in tokens."
    groups_tests_by_pair = True

    def __init__(self) -> None:
        super().__init__(Kind.STORIES)

    def create_display(self, contents: StudyContents) -> StudyDisplay:
        return StoryDisplay(contents)

    def build_check_texts(self, request: str, index: int, *, swap_sides: bool, is_antonym_test: bool) -> dict[str, Any]:
        opening, late_text, early_text = get_check_story(index)
        late_text = [*late_text[:2], request, *late_text[2:]]
        if is_antonym_test:
            return {"start": [opening], "first": early_text, "second": late_text, "keyword": "early", "antonym": "late"}
        first_text, second_text = (early_text, late_text) if swap_sides else (late_text, early_text)
        return {"first": [opening, *first_text], "second": [opening, *second_text]}

    def tokenize_outputs(self, outputs: Sequence[Output]) -> list[list[str]]:
        """Lowercase and delexicalize, because names alone raise distinct-4 by one or two points.

        A system that is already delexicalized is left unchanged, which reproduces the published figures.
        """
        stories = [[tokenize_with_clusters(sentence, tokenize) for sentence in output.sentences] for output in outputs]
        placeholder_flags = defaultdict(list)
        for output, story in zip(outputs, stories, strict=True):
            placeholder_flags[output.system].append(any(is_placeholder(token) for tokens in story for token in tokens))
        delexicalized_systems = {
            name for name, flags in placeholder_flags.items() if sum(flags) > _MIN_DELEXICALIZED_SHARE * len(flags)
        }
        stories = [
            story if output.system in delexicalized_systems else delexicalize_tokens(story)
            for output, story in zip(outputs, stories, strict=True)
        ]
        return [[lowercase_token(token) for tokens in story for token in tokens] for story in stories]

    def format_signature(self, output_count: int) -> str:
        return f"tok:guan|case:lower|names:placeholders|prompt:included|stories:{output_count}"

    def describe_metric_tests(self, tests: Sequence[tuple[str, str]]) -> str:
        has_antonym_tests = any(name == ANTONYM_CHOICE.name for name, _ in tests)
        return (
            "Repeat-4 and distinct-4 were compared on shared prompts by paired permutation tests (exact, and with "
            f"{PERMUTATION_COUNT:,} random swaps or, if larger, the jackknife's p) with jackknife intervals, and "
            f"Holm-corrected as a family of {len(tests)}, apart from the results of votes."
            + " That family includes exact paired tests of the share of antonyms chosen."
            * has_antonym_tests
        )

    def read_output_file(self, path: Path, options: ScoringOptions) -> list[Output]:
        return story_files.read_all_stories(path)

    def match_prompts(self, outputs: Sequence[Output], options: ScoringOptions) -> tuple[list[Output], list[Prompt]]:
        return story_files.match_story_prompts(outputs), []

    def read_prompts(self, source: str | Path) -> dict[str, Prompt]:
        path = BUNDLED_DIRECTORY / "prompts.txt" if source == BUNDLED_PROMPTS else Path(source)
        return story_files.read_story_prompts(path)

    def read_system_outputs(self, path: Path, system_name: str, prompt_source: str | None) -> dict[str, Output]:
        return story_files.read_stories_by_prompt(path, system_name)

    def extract_prompt(self, output: Output) -> Prompt:
        return Prompt(id=output.prompt_id, sentences=[output.sentences[0].rstrip()])

    def get_expected_length(self, prompt: Prompt) -> int:
        return len(prompt.sentences) if prompt.has_reference else DEFAULT_SENTENCE_COUNT
