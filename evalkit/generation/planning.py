"""Deciding which of a study's outputs to keep, and which to generate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cntrl.common.progress import logger
from evalkit.generation.antonyms import ANTONYM_SUFFIX
from evalkit.generation.domain import GenerationDomain
from evalkit.generation.options import GenerationOptions, merge_system_settings, validate_options
from evalkit.generation.prompts import PromptSelection, select_prompts
from evalkit.generation.systems import is_runnable_source
from evalkit.study.contents import StudyContents
from evalkit.study.records import Output, Prompt
from evalkit.study.settings import SystemSettings


@dataclass(frozen=True)
class GenerationPlan:
    systems: dict[str, SystemSettings]
    selection: PromptSelection
    kept_outputs: list[Output]
    pending_prompts: dict[str, list[Prompt]]
    """By system, the prompts for which it still needs an output."""
    replaced_systems: set[str]
    """The systems that keep none of their outputs."""
    forced_systems: set[str]
    """The replaced systems that were named with unchanged options, for which archived outputs are not reused."""


def plan_generation(
    contents: StudyContents, options: GenerationOptions, domain: GenerationDomain, judged_systems: set[str]
) -> GenerationPlan:
    """Plan a run on a study with `contents`, in which the outputs of `judged_systems` must not change."""
    validate_options(options, domain, has_outputs=bool(contents.outputs))
    stored_settings = contents.settings.systems
    judged_names = judged_systems | {
        base_name
        for name in judged_systems & stored_settings.keys()
        if (base_name := stored_settings[name].antonyms_of)
    }
    systems = merge_system_settings(contents.settings, options, domain, judged_names)
    changed_names = {name for name in systems if systems[name] != stored_settings.get(name)}
    # A file or a model may have been modified, so naming a system again also replaces its outputs.
    replaced_names = _add_dependent_systems((changed_names | options.sources.keys()) - judged_names, systems)

    selection = select_prompts(contents, options, domain, systems, is_judged=bool(judged_names))
    for name in sorted(judged_names & options.sources.keys()):
        logger.warning(f"Keeping the outputs of {name}: they were published or judged. Give new outputs a new name.")
    for name in replaced_names & options.sources.keys():  # `model_source` must not depend on the replaced outputs
        systems[name] = systems[name].model_copy(update={"parameters": None})
    variant_only_names = {name for name, system in systems.items() if system.variants_only}
    kept_keys = {
        (output.original_system, output.prompt_id)
        for output in contents.outputs
        if output.original_system not in replaced_names
        and output.prompt_id in selection.prompts
        and (not output.variant_of or output.original_system in variant_only_names)
    }
    kept_outputs = [output for output in contents.outputs if (output.original_system, output.prompt_id) in kept_keys]
    pending_prompts = {
        name: [
            prompt
            for prompt in _list_answerable_prompts(name, system, selection, kept_outputs)
            if (name, prompt.id) not in kept_keys
        ]
        for name, system in systems.items()
    }
    forced_names = (replaced_names & options.sources.keys()) - changed_names
    return GenerationPlan(systems, selection, kept_outputs, pending_prompts, replaced_names, forced_names)


def _add_dependent_systems(names: set[str], systems: Mapping[str, SystemSettings]) -> set[str]:
    """Add the systems whose variants continue the outputs of one of `names`."""
    return names | {
        name for name, system in systems.items() if system.antonyms_of in names and system.takes_antonym_test
    }


def _list_answerable_prompts(
    name: str, system: SystemSettings, selection: PromptSelection, kept_outputs: Sequence[Output]
) -> list[Prompt]:
    if stored_system := selection.stored_systems.get(name):
        return [prompt for prompt in selection.prompts.values() if prompt.id in stored_system.outputs]
    if system.variants_only and system.antonyms_of:
        if sum(output.system == name + ANTONYM_SUFFIX for output in kept_outputs) >= system.variants_only:
            return []
        kept_ids, base_name = {output.id for output in kept_outputs}, system.antonyms_of
        return [
            prompt
            for key, prompt in selection.prompts.items()
            if f"{base_name}{ANTONYM_SUFFIX}:{key}" in kept_ids or f"{base_name}:{key}" not in kept_ids
        ]
    return list(selection.prompts.values()) if is_runnable_source(system.source) else []
