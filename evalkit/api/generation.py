"""Adding systems' outputs and their antonym variants to a study."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cntrl.common.cache import resolve_source
from cntrl.common.errors import InputError
from cntrl.common.kinds import Kind
from cntrl.common.progress import console_output, logger
from cntrl.config.settings import PRESETS
from evalkit.api.metric_differences import MetricDifferences, run_reference_tests
from evalkit.api.metrics import render_scores_html
from evalkit.api.study import Study, StudyLike
from evalkit.api.warning_capture import capture_warnings
from evalkit.domains import get_domain, infer_domain
from evalkit.generation.domain import GenerationDomain
from evalkit.generation.functions import preserve_random_state
from evalkit.generation.identical import count_identical_outputs, log_identical_outputs
from evalkit.generation.inputs import requires_text_kind, resolve_sources
from evalkit.generation.layouts.reader import LayoutReader
from evalkit.generation.layouts.tables import validate_columns
from evalkit.generation.options import GenerationOptions
from evalkit.generation.pipeline import update_study
from evalkit.metrics.corpus import Corpus, SystemScores
from evalkit.study.contents import StudyContents
from evalkit.study.form import assess_form
from evalkit.study.settings import DisplayMode

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class GenerationResult(MetricDifferences):
    """The state of a study after `generate_pairs`."""

    study: Study
    """The study, which the other functions take as their first argument."""
    kind: str
    """The kind of text in the study."""
    prompt_count: int
    """The number of prompts."""
    pair_count: int
    """The number of antonym pairs, including placebos."""
    scores: tuple[SystemScores, ...]
    """The automatic metrics of each system and variant; `systems` has the same data as a table."""
    without_antonym: Mapping[str, int]
    """By system that takes keywords, the number of its outputs in which no keyword has an antonym."""
    identical_counts: Mapping[tuple[str, str], int]
    """By pair of systems, the number of prompts for which their outputs are identical, if there are any."""
    warnings: list[str]
    """What was dropped, kept, reused or archived, such as prompts that some system lacks."""

    @property
    def systems(self) -> "pd.DataFrame":
        """One row per system and variant, with the keys of `evalkit generate-pairs --json` as columns."""
        import pandas as pd

        return pd.DataFrame(self.to_dict()["systems"])

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `evalkit generate-pairs --json`."""
        systems = [
            scores.to_dict() | {"without_antonym": self.without_antonym.get(scores.name)} for scores in self.scores
        ]
        return {
            "study": str(self.study.path),
            "prompts": self.prompt_count,
            "pairs": self.pair_count,
            "kind": self.kind,
            "systems": systems,
            "metric_differences": self._serialize_differences(),
            "identical": [
                {"system_a": first_name, "system_b": second_name, "prompts": count}
                for (first_name, second_name), count in self.identical_counts.items()
            ],
        }

    def __repr__(self) -> str:
        names = [scores.name for scores in self.scores]
        return f"GenerationResult(study={str(self.study.path)!r}, prompt_count={self.prompt_count}, systems={names!r})"

    def _repr_html_(self) -> str:
        return render_scores_html(self.kind, self.scores, self.warnings)


def generate_pairs(
    study: StudyLike,
    *,
    systems: Mapping[str, str | os.PathLike[str]] | None = None,
    outputs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    prompts: str | os.PathLike[str] | None = None,
    references: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    n: int | None = None,
    seed: int | None = None,
    kind: str | None = None,
    lexicon: str | os.PathLike[str] | None = None,
    knowledge: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    placebo_share: float | None = None,
    antonyms_of: str | None = None,
    own_antonyms: bool = False,
    variants_only: int | None = None,
    story_score: bool = False,
    display: str | None = None,
    verbose: bool = False,
) -> GenerationResult:
    """Add systems' outputs and their antonym variants to a study, as `evalkit generate-pairs` does.

    The study is created if necessary, and its outputs change only after every new one exists. Finished batches are
    saved, so an interrupted call continues where it stopped. An argument that is `None` keeps the study's value.
    `seed`, `knowledge`, `preset`, `columns` and the arguments of the antonym test apply to `systems` or, if none is
    given, to all of the study's systems.

    Args:
        study: The study, or its directory.
        systems: The source of each system, by name: a file of outputs or its directory, `chat:MODEL`,
            `openai:MODEL[@URL]`, `default`, `cntrl-124m`, a story model's directory or hub name, `references`, or
            `package.module:function`. For a new study, the default is the bundled model and GPT-2.
        outputs: Files or directories of outputs, all of whose systems are added under their own names.
        prompts: A file of prompts, with or without references. By default the study's prompts, or else those of the
            first file of outputs, or else the bundled ones.
        references: For kind `text`, a file with one reference on each line, in the order of the prompts' file.
        columns: For kind `text`, a table's column for any of `id`, `prompt`, `output`, `system` and `reference`.
        n: The number of prompts to sample; 200 for a new study.
        seed: Seeds the sample of prompts and the generation; 0 for a new study.
        kind: `text`, `stories`, `questions`, `responses` or `endings`. By default that of the first recurrent model
            in `systems`, or `text` if the sources indicate it, or else `stories`. It cannot change once the study has
            outputs.
        lexicon: Prepared dialogue or a recurrent model, which supplies each post's topic words and entities.
        knowledge: A file or URL of knowledge triples, or `starter`; by default the model's own.
        preset: `default` or `paper`, which selects the decoding and the choice of antonyms; by default the model's own.
        placebo_share: The share of antonym pairs that also get a placebo, from 0 to 1; 0.2 for a new system.
        antonyms_of: The system whose outputs the other systems continue in the antonym test. By default the first
            one that takes the test, except that systems with the `paper` preset continue their own.
        own_antonyms: Whether each system continues its own outputs instead, with its own keywords.
        variants_only: Generate only the variants, for at most this many of the other system's outputs: no original
            outputs, and no perplexity. 0 makes it a full system again.
        story_score: Whether to store each system's mean story score.
        display: `verbatim`, or `uniform` to give the text of all systems one normalization.
        verbose: Whether to print messages and progress bars on standard error.

    Returns:
        The study with its counts, automatic metrics and warnings.

    Raises:
        InputError: An argument or a file is invalid, or outputs that were published or judged would change.

    Example:
        ```python
        result = evalkit.generate_pairs("study", systems={"ours": "ours.jsonl", "baseline": "baseline.txt"})
        result.systems[["name", "stories", "distinct_4"]]
        ```
    """
    _validate_arguments(n, seed, preset, placebo_share)
    _validate_formats(systems, columns, display)
    antonym_overrides = _parse_antonym_options(antonyms_of, own_antonyms, variants_only)
    output_paths = [Path(outputs)] if isinstance(outputs, str | os.PathLike) else list(map(Path, outputs))
    reader = LayoutReader()
    overrides = {
        "seed": None if seed is None else int(seed),
        "knowledge": resolve_source(os.fspath(knowledge)) if knowledge else None,
        "preset": preset,
        "placebo_share": placebo_share,
        "columns": dict(columns) if columns else None,
    }
    study = Study(study)
    with console_output(verbose), capture_warnings() as warnings, preserve_random_state():
        options = GenerationOptions(
            sources=resolve_sources(reader, systems or {}, output_paths, columns or {}),
            prompt_source=str(Path(prompts).resolve()) if prompts else None,
            prompt_count=None if n is None else int(n),
            overrides={key: value for key, value in overrides.items() if value is not None} | antonym_overrides,
            story_score=story_score,
            lexicon=str(Path(lexicon).resolve()) if lexicon else None,
            reference_path=Path(references).resolve() if references else None,
            display=DisplayMode(display) if display else None,
            reader=reader,
        )
        contents = study.read_contents()
        domain = _select_domain(contents, kind, options)
        update_study(study, contents, domain, options)
        contents = study.read_contents()
        study_display = domain.create_display(contents)
        identical_counts = count_identical_outputs(study_display)
        log_identical_outputs(identical_counts)
        for warning in assess_form(study_display).format_warnings():
            logger.warning(warning)
        configs = contents.settings.systems
        corpus = Corpus(domain, contents.outputs, contents.prompts, configs)
        scores, differences = corpus.score_systems(), run_reference_tests(corpus)
    no_antonym_counts = {
        name: config.without_antonym for name, config in configs.items() if config.without_antonym is not None
    }
    return GenerationResult(
        study,
        domain.name,
        len(contents.prompts),
        len(contents.pairs),
        tuple(scores),
        no_antonym_counts,
        identical_counts,
        warnings,
        differences=differences,
    )


def _validate_arguments(
    prompt_count: int | None, seed: int | None, preset: str | None, placebo_share: float | None
) -> None:
    if prompt_count is not None and not (isinstance(prompt_count, Integral) and prompt_count >= 1):
        raise InputError(f"--n {prompt_count}: give a whole number of prompts, at least 1.")
    if seed is not None and not isinstance(seed, Integral):
        raise InputError(f"--seed {seed!r}: give a whole number.")
    if preset is not None and preset not in PRESETS:
        raise InputError(f"--preset {preset}: no such preset. Choose from {', '.join(PRESETS)}.")
    if placebo_share is not None and not 0 <= placebo_share <= 1:
        raise InputError(f"--placebo-share {placebo_share}: give a number from 0 to 1.")


def _parse_antonym_options(antonyms_of: str | None, own_antonyms: bool, variants_only: int | None) -> dict[str, Any]:
    """Return the fields of `SystemSettings` to override. A value of `None` clears the field."""
    if own_antonyms and (antonyms_of or variants_only):
        raise InputError("--own-antonyms excludes --antonyms-of and --variants-only. Give one or the other.")
    overrides: dict[str, Any] = {"antonyms_of": antonyms_of} if antonyms_of or own_antonyms else {}
    if variants_only is None:
        return overrides
    if isinstance(variants_only, bool) or not (isinstance(variants_only, Integral) and variants_only >= 0):
        raise InputError(f"--variants-only {variants_only}: give the maximum number of variants, such as 100.")
    return overrides | {"variants_only": int(variants_only) or None}


def _validate_formats(systems: object, columns: object, display: str | None) -> None:
    if display not in (None, DisplayMode.VERBATIM, DisplayMode.UNIFORM):
        raise InputError(f"--display {display}: choose verbatim or uniform.")
    validate_columns(columns)
    if systems is not None and not (
        isinstance(systems, Mapping)
        and all(isinstance(name, str) and isinstance(source, str | os.PathLike) for name, source in systems.items())
    ):
        raise InputError(
            '`systems` must map each name to a path or a string, as in {"ours": "outputs.txt"}. '
            'Give a function as "module:function", or as "__main__:function" in a notebook.'
        )


def _select_domain(contents: StudyContents, kind: str | None, options: GenerationOptions) -> GenerationDomain:
    if not contents.outputs:
        if kind:
            return get_domain(kind)
        domain = infer_domain(options.sources.values())
        return get_domain(Kind.TEXT) if domain is get_domain() and requires_text_kind(options) else domain
    domain = get_domain(contents.settings.kind)
    if kind not in (None, domain.name):
        raise InputError(f"--kind {kind}: this is a study of {domain.name}. Use another --study.")
    return domain
