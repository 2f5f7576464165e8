"""A family's results as Markdown: its scores, whether the talk's ordering is reproduced, and sample outputs."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from cntrl.common.files import read_json
from cntrl.recurrent.lexicon import Lexicon
from evalkit.analysis.automatic_metrics import build_metric_differences
from evalkit.api.study import Study
from evalkit.metrics.base import Metric
from evalkit.metrics.corpus import Corpus
from evalkit.report.formatting import MISSING_CELL, format_number
from recipes.steps import format_markdown_table
from recipes.talk.families import DISPLAY_NAMES, Family
from recipes.talk.frequency import group_by_frequency
from recipes.talk.word_classes import format_class_table

HUMAN_SYSTEM = "Human"
_SAMPLE_COUNT = 3
_DECIMALS_BY_METRIC = {"perplexity": 1, "topical_ratio": 1, "entity_score": 3}


def format_section(family: Family, family_directory: Path) -> str:
    """Presets that the study does not have yet are omitted."""
    study = Study(family_directory / "study")
    prompt_noun, corpus = study.domain.prompt_noun, Corpus.from_study(study, study.domain)
    presets = [preset for preset in family.presets if DISPLAY_NAMES[preset] in corpus.system_names]
    metrics = list(map(study.domain.get_metric, family.metric_names))
    titles = [metric.display_name[0].upper() + metric.display_name[1:] for metric in metrics]
    published_titles = [f"Talk: {metric.display_name}" for metric in metrics]
    blocks = [
        f"## {family.name.capitalize().replace('-', ' ')}",
        f"Scores on {len(study.read_prompts()):,} test {prompt_noun}s, and the talk's on its own data:",
        format_markdown_table(
            ["System", *titles, "Length", "Parameters", "Examples", *published_titles],
            (_build_score_row(family, family_directory, study, corpus, preset) for preset in [*presets, None]),
        ),
        "Differences from the baseline, and from the preceding system:",
        format_markdown_table(["Difference", *titles], _build_difference_rows(family, study, corpus, presets)),
    ]
    if family.published_by_frequency:
        vocabulary = Lexicon.from_directory(family_directory / "data").vocabulary
        groups = group_by_frequency(study.read_prompts(), vocabulary)
        rows = (
            [
                f"{group_name} ({len(prompt_ids):,})",
                DISPLAY_NAMES[preset],
                *(_format_score(corpus, metric, DISPLAY_NAMES[preset], set(prompt_ids)) for metric in metrics),
                *(f"{score:g}" for score in family.published_by_frequency[preset][group_index]),
            ]
            for group_index, (group_name, prompt_ids) in enumerate(groups.items())
            for preset in presets
        )
        blocks.append("Scores by the frequency of the post's rarest word:")
        blocks.append(format_markdown_table(["Frequency (posts)", "System", *titles, *published_titles], rows))
    if family.kind.is_dialogue:
        blocks.append("Scores on the validation pairs, with and without the class of each reference word:")
        blocks.append(format_class_table(family, family_directory, presets))
    blocks.append(f"Outputs for the study's first {_SAMPLE_COUNT} {prompt_noun}s, which were sampled at random:")
    return "\n\n".join([*blocks, *_format_samples(study)])


def _build_score_row(
    family: Family, family_directory: Path, study: Study, corpus: Corpus, preset: str | None
) -> list[str]:
    """Without a `preset`, the row is that of the references."""
    system, budget_cells = DISPLAY_NAMES[preset] if preset else HUMAN_SYSTEM, [MISSING_CELL] * 2
    settings = study.read_settings().systems[system]
    if preset:
        record = read_json(family_directory / preset / "network_training.json")
        budget_cells = [f"{(settings.parameters or 0) / 1e6:.1f}M", f"{record['examples']:,}"]
    score_cells = [
        ("at most " if name == "perplexity" and settings.perplexity_is_bound else "")
        + _format_score(corpus, study.domain.get_metric(name), system)
        for name in family.metric_names
    ]
    tokens = study.domain.tokenize_outputs([output for output in study.read_outputs() if output.system == system])
    published_cells = [f"{score:g}" for score in family.published_scores.get(preset or "", ())]
    return [
        system,
        *score_cells,
        format_number(fmean(map(len, tokens))),
        *budget_cells,
        *(published_cells or [MISSING_CELL] * len(score_cells)),
    ]


def _format_score(corpus: Corpus, metric: Metric, system: str, prompt_ids: Collection[str] | None = None) -> str:
    """Return the score on `prompt_ids`, by default on all prompts, with its 95% confidence interval."""
    statistics = corpus.get_statistics(metric, system)
    sample = [statistics[key] for key in sorted(statistics) if prompt_ids is None or key in prompt_ids]
    if len(sample) < 2:
        return MISSING_CELL
    estimate = metric.compute_jackknife(sample).to_estimate()
    return _format_interval(metric.name, (estimate.value, *estimate.compute_interval(0)), signed=False)


def _format_interval(metric_name: str, numbers: Sequence[float], signed: bool) -> str:
    decimals = _DECIMALS_BY_METRIC.get(metric_name, 2)
    value, low, high = (format_number(number, decimals, signed=signed) for number in numbers)
    return f"{value} ({low} to {high})"


def _build_difference_rows(family: Family, study: Study, corpus: Corpus, presets: Sequence[str]) -> Iterator[list[str]]:
    """Holm's correction covers all pairs of the study's systems, as in `evalkit report`."""
    systems = [*(DISPLAY_NAMES[preset] for preset in reversed(presets)), HUMAN_SYSTEM]
    outcomes = {
        (difference.task, difference.system_a, difference.system_b): difference.outcome
        for difference in build_metric_differences(corpus.compare_systems(systems, study.read_settings().seed))
    }
    published_presets = [preset for preset in presets if preset in family.published_scores]
    baseline_pairs = [(published_presets[0], preset) for preset in published_presets[1:]]
    for preset_b, preset_a in [*baseline_pairs, *pairwise(published_presets[1:])]:
        system_a, system_b, cells = DISPLAY_NAMES[preset_a], DISPLAY_NAMES[preset_b], []
        scores_a, scores_b = family.published_scores[preset_a], family.published_scores[preset_b]
        for metric_name, published_a, published_b in zip(family.metric_names, scores_a, scores_b, strict=True):
            outcome = outcomes[metric_name, system_a, system_b]
            if not outcome.is_significant:
                verdict = "inconclusive"
            elif published_a == published_b:
                verdict = "a tie in the talk"
            else:
                verdict = "**reproduced**" if (outcome.effect > 0) == (published_a > published_b) else "*reversed*"
            interval = _format_interval(metric_name, (outcome.effect, outcome.ci_low, outcome.ci_high), signed=True)
            cells.append(f"{interval}, {verdict}")
        yield [f"{system_a} − {system_b}", *cells]


def _format_samples(study: Study) -> Iterator[str]:
    """The reference replies are omitted, because the data sets' licenses apply to them."""
    contents = study.read_contents()
    display = study.domain.create_display(contents)
    model_outputs = [output for output in contents.outputs if output.system != HUMAN_SYSTEM]
    for prompt in contents.prompts[:_SAMPLE_COUNT]:
        outputs = [output for output in model_outputs if output.prompt_id == prompt.id]
        item = display.build_item(outputs)
        context, *replies = (" ".join(text.split()).replace("|", r"\|") for text in (item.prompt, *item.outputs))
        rows = ([output.system, reply] for output, reply in zip(outputs, replies, strict=True))
        yield format_markdown_table([study.domain.prompt_noun.capitalize(), context], rows)
