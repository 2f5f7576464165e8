"""Choosing each system's base: the system whose stories, keywords and antonyms it gets in the antonym test."""

from collections.abc import Mapping

from cntrl.common.errors import InputError
from cntrl.config.settings import ModelSettings
from evalkit.generation.options import GenerationOptions
from evalkit.generation.planning import GenerationPlan
from evalkit.generation.systems import System
from evalkit.study.settings import SystemSettings


def uses_paper_preset(settings: SystemSettings) -> bool:
    model_settings = ModelSettings.load_if_present(settings.source) or ModelSettings()
    return (settings.preset or model_settings.decoding_preset) == "paper"


def assign_antonym_bases(
    plan: GenerationPlan,
    loaded_systems: Mapping[str, System],
    stored_systems: Mapping[str, SystemSettings],
    options: GenerationOptions,
) -> dict[str, str | None]:
    """Return the base of each system that takes the test; `None` for a system that continues its own stories.

    `options` take precedence, then `stored_systems`. Any other system joins the first one that has no base, unless
    either has the `paper` preset.
    """
    kept_names = {output.original_system for output in plan.kept_outputs}
    # Outputs that were stored without a test get none, since it would cover only the prompts that are added.
    new_systems = {name: system for name, system in loaded_systems.items() if name not in kept_names}
    bases = {
        name: settings.antonyms_of
        for name, settings in plan.systems.items()
        if (new_systems[name].takes_keywords if name in new_systems else settings.takes_antonym_test)
    }
    explicit_names = (options.sources or plan.systems).keys() if "antonyms_of" in options.overrides else set()

    def is_valid_base(name: str) -> bool:
        return name in bases and bases[name] is None and not plan.systems[name].variants_only

    def is_assigned(name: str) -> bool:
        if name in explicit_names or name not in new_systems:
            return True
        if base_name := bases[name]:
            return is_valid_base(base_name)
        was_tested = name in stored_systems and stored_systems[name].takes_antonym_test
        return was_tested and not plan.systems[name].variants_only

    unassigned_names = [name for name in bases if not is_assigned(name)]
    bases |= dict.fromkeys(unassigned_names)
    names_with_variants = {*new_systems, *(output.original_system for output in plan.kept_outputs if output.variant_of)}
    candidate_names = (
        name
        for name in sorted(bases, key=lambda name: name in unassigned_names)
        if is_valid_base(name) and name in names_with_variants and not uses_paper_preset(plan.systems[name])
    )
    default_base = next(candidate_names, None) if unassigned_names else None
    for name in unassigned_names:
        if name != default_base and (plan.systems[name].variants_only or not uses_paper_preset(plan.systems[name])):
            bases[name] = default_base
    _validate_bases(bases, plan.systems)
    return bases


def _validate_bases(bases: Mapping[str, str | None], systems: Mapping[str, SystemSettings]) -> None:
    for name, settings in systems.items():
        if settings.variants_only and not bases.get(name):
            reason = "has no other system's stories to continue" if name in bases else "takes no keywords"
            raise InputError(
                f"--variants-only: {name} {reason}. Give the option with a --system that takes keywords, in a study "
                "that already has an antonym test, and with --antonyms-of if that test has the `paper` preset."
            )
    for base_name in filter(None, bases.values()):
        if base_name not in bases:
            raise InputError(f"--antonyms-of {base_name}: that system has no antonym variants. Name another.")
        if bases[base_name]:
            raise InputError(
                f"--antonyms-of {base_name}: that system continues the stories of {bases[base_name]}. Give "
                f"--antonyms-of {bases[base_name]}, or add {base_name} again with --own-antonyms."
            )
