"""The conditions under which systems' scores are comparable: shared prompts, one vocabulary, an independent scorer."""

import filecmp
import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count
from cntrl.config.settings import DEFAULT_MODEL, ModelSettings, get_model_directory, resolve_scoring_model
from evalkit.study.records import Output
from evalkit.study.settings import SystemSettings

WITHHELD_SCORE_WARNING = (
    "no story score, since the scoring model wrote its stories and the score would favor them. "
    "Use `evalkit metrics --story-score --scorer MODEL` with another model."
)
_EMPTY_SCORED_KEYS = ("bleu_1", "bleu_2", "topical_ratio", "entity_score")
_SCORER_WEIGHTS_FILE = "scorer.safetensors"


@dataclass(frozen=True)
class PromptCoverage:
    """Which prompts each system answered."""

    answered_prompts: frozenset[str]
    """The prompts with a non-empty output from every system that has any. If empty, systems are scored unpaired."""
    listed_prompts: frozenset[str]
    """The prompts for which every system has a row, even an empty one."""
    missing_counts: dict[str, int]
    """By system, its empty outputs plus, if systems are paired, the prompts for which it has no row."""

    def is_comparable(self, output: Output, *, allow_empty: bool = False) -> bool:
        """Return whether `output` counts toward its system's score. Variants need no shared prompt."""
        if output.is_empty and not allow_empty:
            return False
        prompts = self.listed_prompts if allow_empty else self.answered_prompts
        return bool(output.variant_of) or not prompts or output.prompt_id in prompts


def compute_coverage(outputs: Iterable[Output], expected_prompts: Iterable[str] = ()) -> PromptCoverage:
    """Return the coverage of the originals among `outputs`. An output without a `prompt_id` matches no other."""
    listed_ids: dict[str, set[str]] = {}
    answered_ids: dict[str, set[str]] = {}
    empty_counts: Counter[str] = Counter()
    for output in outputs:
        if not output.variant_of:
            listed_ids.setdefault(output.system, set()).add(output.prompt_id)
            if output.is_empty:
                empty_counts[output.system] += 1
            else:
                answered_ids.setdefault(output.system, set()).add(output.prompt_id)
    answered_prompts = _intersect_prompts(answered_ids.values())
    all_prompts = set(expected_prompts).union(*listed_ids.values()) if answered_prompts else set()
    missing_counts = {name: empty_counts[name] + len(all_prompts - listed_ids[name]) for name in listed_ids}
    return PromptCoverage(answered_prompts, _intersect_prompts(listed_ids.values()), missing_counts)


def select_comparable_outputs(outputs: Sequence[Output]) -> list[Output]:
    """Return the non-empty originals on the shared prompts, and all non-empty variants."""
    return list(filter(compute_coverage(outputs).is_comparable, outputs))


def is_scoring_model(source: str, scorer: str = DEFAULT_MODEL) -> bool:
    """Return whether the system at `source` is the model `scorer`, or has a copy of its scorer's weights."""
    scorer = str(resolve_scoring_model(scorer))
    source_weights_path, scorer_weights_path = (
        get_model_directory(model) / _SCORER_WEIGHTS_FILE for model in (source, scorer)
    )
    if source and source_weights_path.is_file() and scorer_weights_path.is_file():
        return filecmp.cmp(source_weights_path, scorer_weights_path, shallow=False)
    return source == scorer


def get_perplexity_vocabulary(settings: SystemSettings) -> str | None:
    """Return the digest of the system's vocabulary or, if none was stored, of the name of its base model."""
    if settings.perplexity is None:
        return None
    if settings.vocabulary:
        return settings.vocabulary
    try:
        model_settings = ModelSettings.load_if_present(settings.model_source)
    except (InputError, OSError):  # a report must not depend on the model's files
        model_settings = None
    base_model = model_settings.base if model_settings else settings.source
    return f"base:{hashlib.sha256(base_model.encode()).hexdigest()[:12]}"


def label_vocabularies(systems: Collection[Mapping[str, Any]]) -> dict[str, str]:
    """Return a label for the vocabulary of each system that has a perplexity; empty if all are comparable."""
    vocabularies = {
        system["name"]: system["perplexity_vocabulary"] for system in systems if system.get("perplexity_vocabulary")
    }
    labels = {digest: f"vocabulary {index}" for index, digest in enumerate(dict.fromkeys(vocabularies.values()), 1)}
    return {name: labels[digest] for name, digest in vocabularies.items()} if len(labels) > 1 else {}


def collect_metric_warnings(systems: Collection[Mapping[str, Any]]) -> list[str]:
    """Return what limits the comparison of `systems`, each of which is a result of `SystemScores.to_dict`."""
    incomplete_systems = [system for system in systems if system.get("missing_outputs")]
    warnings = [
        f"{system['name']}: {format_count(system['missing_outputs'], 'output')} missing or empty."
        for system in incomplete_systems
    ]
    prompt_counts = [system["compared_prompts"] for system in systems if system.get("compared_prompts") is not None]
    if len(prompt_counts) > 1 and not any(prompt_counts):
        warnings.append("The systems' prompts do not match, so each one's automatic metrics are on its own prompts.")
    elif incomplete_systems and len(prompt_counts) > 1:
        warnings.append(
            f"Automatic metrics are on the {format_count(max(prompt_counts), 'prompt')} that all systems answered."
        )
    if any(system.get(key) is not None for system in incomplete_systems for key in _EMPTY_SCORED_KEYS):
        warnings.append("BLEU, the topical ratio and the entity score also count empty outputs, as matching nothing.")
    if any(system.get("chrf") is not None for system in incomplete_systems):
        warnings.append("BLEU, chrF and ROUGE-L also count empty outputs, as matching nothing.")
    if label_vocabularies(systems):
        warnings.append(
            "The perplexities are over different vocabularies, or over unrecorded ones, and can be compared only "
            "within each: a perplexity is per token, and tokenizers split one text into different numbers of tokens."
        )
    withheld_systems = [system["name"] for system in systems if system.get("story_score_withheld")]
    return warnings + [f"{name}: {WITHHELD_SCORE_WARNING}" for name in withheld_systems]


def _intersect_prompts(prompt_sets: Collection[set[str]]) -> frozenset[str]:
    return frozenset(set.intersection(*prompt_sets) - {""} if prompt_sets else ())
