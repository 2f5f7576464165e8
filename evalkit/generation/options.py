"""The options of one `generate-pairs` run, and the system settings that result from them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cntrl.common.errors import InputError
from evalkit.generation.domain import GenerationDomain, SentenceDomain
from evalkit.generation.layouts.reader import LayoutReader
from evalkit.generation.systems import is_model_source, is_runnable_source
from evalkit.study.settings import DisplayMode, StudySettings, SystemSettings

GENERATION_FIELDS = {
    "source",
    "seed",
    "preset",
    "knowledge",
    "placebo_share",
    "antonyms_of",
    "variants_only",
    "columns",
}
"""The fields of `SystemSettings` that determine a system's outputs."""


@dataclass(frozen=True)
class GenerationOptions:
    """An option that is unset keeps the study's value."""

    sources: Mapping[str, str]
    prompt_source: str | None = None
    prompt_count: int | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `SystemSettings` for the systems in `sources` or, if that is empty, for all systems."""
    story_score: bool = False
    lexicon: str | None = None
    reference_path: Path | None = None
    """A file with one reference for each prompt, in the same order."""
    display: DisplayMode | None = None
    reader: LayoutReader = field(default_factory=LayoutReader)
    """Holds the files that were already read to find their systems or their kind."""

    @property
    def columns(self) -> Mapping[str, str]:
        return self.overrides.get("columns", {})

    @property
    def reselects_prompts(self) -> bool:
        return bool(self.prompt_source or self.prompt_count or self.reference_path)


def validate_options(options: GenerationOptions, domain: GenerationDomain, *, has_outputs: bool) -> None:
    """Raise `InputError` for an option that does not apply to `domain`."""
    if not (has_outputs or options.sources or domain.default_systems):
        raise InputError(f"No bundled system writes {domain.name}. Give yours with --system NAME=SOURCE.")
    for key in ("antonyms_of", "placebo_share", "variants_only"):
        if key in options.overrides and not domain.supports_antonym_test:
            option = "own-antonyms" if (key, options.overrides[key]) == ("antonyms_of", None) else key.replace("_", "-")
            raise InputError(f"--{option}: a study of {domain.name} has no antonym test. Omit it.")
    if options.story_score and not domain.supports_story_score:
        raise InputError(f"--story-score does not apply to a study of {domain.name}. Omit it.")
    if options.lexicon and not domain.supports_lexicon:
        raise InputError(f"--lexicon does not apply to a study of {domain.name}. Omit it.")
    if isinstance(domain, SentenceDomain):
        if options.columns or options.reference_path:
            raise InputError(f"--references and column options need --kind text, but this is a study of {domain.name}.")
        return
    for key in options.overrides.keys() & {"preset", "knowledge"}:
        raise InputError(f"--{key} does not apply to a study of {domain.name}. Omit it.")
    for name, source in options.sources.items():
        if is_model_source(source):
            raise InputError(
                f"--system {name}={source}: no file of outputs was found, and a story model cannot write "
                f"{domain.name}. For a chat model, give chat:{source}."
            )


def merge_system_settings(
    settings: StudySettings, options: GenerationOptions, domain: GenerationDomain, judged_systems: Collection[str]
) -> dict[str, SystemSettings]:
    """Return the study's systems with `options` applied. A system that changes loses its measurements."""
    systems = dict(settings.systems)
    sources = options.sources or {name: system.source for name, system in systems.items()} or domain.default_systems
    for name, source in sources.items():
        old_fields = systems[name].model_dump(include=GENERATION_FIELDS) if name in systems else {"seed": settings.seed}
        new_fields = old_fields | {"source": source, **options.overrides}
        if new_fields.get("antonyms_of") == name or not is_runnable_source(source):
            new_fields["antonyms_of"] = None
        if new_fields == old_fields:
            continue
        if name in judged_systems:
            raise InputError(
                f"The outputs of {name} were published or judged, so they cannot change. Add the new ones under "
                f"another name (--system {name}-2={source}), or use another --study."
            )
        systems[name] = SystemSettings(**new_fields)
    if (base_name := options.overrides.get("antonyms_of")) and not (
        base_name in systems and is_runnable_source(systems[base_name].source)
    ):
        raise InputError(f"--antonyms-of {base_name}: name a system of the study that takes its own antonym test.")
    return systems
