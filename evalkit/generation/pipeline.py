"""Running a generation plan. Until every output exists, only checkpoints are written."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from cntrl.chat.sources import is_chat_source
from cntrl.common.formatting import format_count
from cntrl.common.progress import logger
from cntrl.distributed import ProcessGroup
from evalkit.generation.antonym_bases import assign_antonym_bases, uses_paper_preset
from evalkit.generation.antonyms import ANTONYM_SUFFIX, AntonymSelector, VariantRequest, copy_variant_requests
from evalkit.generation.checkpoints import Checkpoint
from evalkit.generation.domain import GenerationDomain, SentenceDomain
from evalkit.generation.functions import FunctionSystem
from evalkit.generation.options import GENERATION_FIELDS, GenerationOptions
from evalkit.generation.planning import GenerationPlan, plan_generation
from evalkit.generation.prompts import apply_lexicon
from evalkit.generation.reuse import compute_fingerprint, find_archived_outputs
from evalkit.generation.saving import StudyUpdate, find_judged_systems, save_update
from evalkit.generation.systems import Batch, System, is_function_source
from evalkit.generation.text_functions import TextFunctionSystem
from evalkit.metrics.model_scores import compute_mean_story_scores
from evalkit.study.contents import StudyContents
from evalkit.study.directory import StudyDirectory
from evalkit.study.records import Output, Prompt
from evalkit.study.settings import SystemSettings

_CLEARED_MEASUREMENTS = dict.fromkeys(["perplexity", "perplexity_signature", "perplexity_is_bound", "story_score"])
_OutputCollector = Callable[[Sequence[Any], Callable[[list[Any]], Iterable[Batch]]], list[Output]]


def update_study(
    study: StudyDirectory, contents: StudyContents, domain: GenerationDomain, options: GenerationOptions
) -> None:
    """Generate the outputs that `options` request, and save them in `study`, whose current state is `contents`."""
    plan = plan_generation(contents, options, domain, find_judged_systems(study, contents.outputs))
    update = _create_update(study, contents, domain, plan, options)
    systems = _load_systems(study, plan, domain)
    bases = assign_antonym_bases(plan, systems, contents.settings.systems, options)
    for name, base_name in bases.items():
        update.set_system_fields(name, {"antonyms_of": base_name})
    for name in sorted(systems, key=lambda name: bases.get(name) is not None):  # each base precedes its dependents
        prompts, settings = plan.pending_prompts[name], update.systems[name]
        collect_outputs: _OutputCollector = _collect_outputs
        # A chat has its own cache.
        if prompts and not (name in plan.selection.stored_systems or is_chat_source(settings.source)):
            fingerprint = compute_fingerprint(settings)
            searches_archives = name not in plan.forced_systems
            prompts = _reuse_outputs(study, update, name, prompts, fingerprint, search_archives=searches_archives)
            configuration = [settings.model_dump(include=GENERATION_FIELDS), fingerprint]
            collect_outputs = Checkpoint(study.path, name, configuration).generate_outputs
        if prompts and not settings.variants_only:
            selector = _create_selector(settings) if name in bases and not bases[name] else None
            update.outputs += collect_outputs(
                prompts, partial(systems[name].generate_batches, name, selector=selector, seed=settings.seed)
            )
            _log_empty_outputs(update, name)
        if (base_name := bases.get(name)) and (requests := _list_variant_requests(update, name, base_name, prompts)):
            update.outputs += collect_outputs(
                requests, partial(systems[name].generate_variant_batches, name, seed=settings.seed)
            )
        if isinstance(domain, SentenceDomain) and not settings.variants_only:
            _log_unusual_lengths(update, domain, name, prompts)
            _score_references(update, name, systems[name])
    _count_missing_antonyms(update, bases)
    loaded_names = list(systems)
    systems.clear()  # frees the models before the story score loads its own
    if options.story_score:
        _add_story_scores(update, domain)

    process_group = ProcessGroup.from_environment()
    process_group.barrier()  # every process has finished reading the study
    if process_group.is_main_process:
        save_update(study, contents.outputs, update)
        for name in loaded_names:
            Checkpoint(study.path, name).delete_file()
    process_group.barrier()


def _create_update(
    study: StudyDirectory,
    contents: StudyContents,
    domain: GenerationDomain,
    plan: GenerationPlan,
    options: GenerationOptions,
) -> StudyUpdate:
    """Return the new state of the study, so far with only the outputs and measurements that remain valid."""
    selection, sources = plan.selection, [system.source for system in plan.systems.values()]
    lexicon, prompts = apply_lexicon(list(selection.prompts.values()), contents, domain, options.lexicon, sources)
    cleared_fields = _CLEARED_MEASUREMENTS if selection.has_changed else {}
    display_settings = {"display": options.display.value} if options.display else {}
    fingerprints = study.read_fingerprints()
    return StudyUpdate(
        domain_name=domain.name,
        settings={"lexicon": lexicon, "seed": selection.seed, "prompts": selection.source} | display_settings,
        systems={name: system.model_copy(update=cleared_fields) for name, system in plan.systems.items()},
        prompts=prompts,
        outputs=list(plan.kept_outputs),
        losses={} if selection.has_changed else study.read_losses(),
        fingerprints={name: digest for name, digest in fingerprints.items() if name not in plan.replaced_systems},
    )


def _load_systems(study: StudyDirectory, plan: GenerationPlan, domain: GenerationDomain) -> dict[str, System]:
    """Load every system that has to generate or score, so that an invalid source fails before any long computation."""
    selection = plan.selection
    has_new_references = selection.has_changed and any(prompt.has_reference for prompt in selection.prompts.values())
    systems: dict[str, System] = {}
    for name, settings in plan.systems.items():
        if not (plan.pending_prompts[name] or (has_new_references and settings.parameters)):
            continue
        if name in selection.stored_systems:
            systems[name] = selection.stored_systems[name]
        elif is_chat_source(settings.source):
            from evalkit.generation.chat import ChatSystem

            systems[name] = ChatSystem(settings, study.path, domain)
        elif not isinstance(domain, SentenceDomain):
            systems[name] = TextFunctionSystem(settings.source)
        elif is_function_source(settings.source):
            systems[name] = FunctionSystem.from_source(settings.source, domain)
        else:
            systems[name] = domain.load_model(settings)
    return systems


def _reuse_outputs(
    study: StudyDirectory,
    update: StudyUpdate,
    name: str,
    prompts: list[Prompt],
    fingerprint: str,
    *,
    search_archives: bool,
) -> list[Prompt]:
    """Add the fingerprint and the matching archived outputs of system `name`. Returns the remaining `prompts`."""
    if not any(output.original_system == name for output in update.outputs):
        update.fingerprints[name] = fingerprint
    elif update.fingerprints.get(name) != fingerprint:  # its outputs will come from two versions of the source
        update.fingerprints.pop(name, None)
    if not search_archives:
        return prompts
    archived_outputs = find_archived_outputs(study, name, update.systems[name], fingerprint, prompts, update.outputs)
    update.outputs += archived_outputs
    reused_ids = {output.prompt_id for output in archived_outputs}
    return [prompt for prompt in prompts if prompt.id not in reused_ids]


def _collect_outputs(requests: Sequence[Any], generate_batches: Callable[[list[Any]], Iterable[Batch]]) -> list[Output]:
    """The counterpart of `Checkpoint.generate_outputs` that saves nothing."""
    return [output for batch in generate_batches(list(requests)) for group in batch for output in group]


def _create_selector(settings: SystemSettings) -> AntonymSelector:
    return AntonymSelector(uses_paper_preset(settings), settings.placebo_share, settings.seed)


def _list_variant_requests(
    update: StudyUpdate, name: str, base_name: str, prompts: Sequence[Prompt]
) -> list[VariantRequest]:
    """Return the requests of `base_name` for `prompts`, as far as `variants_only` of system `name` allows."""
    output_ids = {output.id for output in update.outputs}
    prompt_ids = [prompt.id for prompt in prompts if f"{base_name}{ANTONYM_SUFFIX}:{prompt.id}" in output_ids]
    if max_count := update.systems[name].variants_only:
        existing_count = sum(output.system == name + ANTONYM_SUFFIX for output in update.outputs)
        prompt_ids = prompt_ids[: max(max_count - existing_count, 0)]
    return copy_variant_requests(base_name, prompt_ids, update.outputs)


def _log_empty_outputs(update: StudyUpdate, name: str) -> None:
    outputs = [output for output in update.outputs if output.system == name]
    if empty_count := sum(output.is_empty for output in outputs):
        logger.warning(f"{name}: {empty_count:,} of {len(outputs):,} outputs are empty, and count as missing.")


def _log_unusual_lengths(update: StudyUpdate, domain: SentenceDomain, name: str, prompts: Sequence[Prompt]) -> None:
    lengths = {output.prompt_id: len(output.sentences) for output in update.outputs if output.system == name}
    if unusual_count := sum(lengths[prompt.id] != domain.get_expected_length(prompt) for prompt in prompts):
        logger.warning(f"{name}: kept {format_count(unusual_count, 'story')} with an unusual number of sentences.")


def _score_references(update: StudyUpdate, name: str, system: System) -> None:
    references = {prompt.id: prompt.sentences for prompt in update.prompts if prompt.has_reference}
    scores = system.score_references(list(references.values()), update.systems[name].seed)
    update.losses[name] = dict(zip(references, scores.losses, strict=False))
    update.set_system_fields(name, {**_CLEARED_MEASUREMENTS, **scores.measurements})


def _count_missing_antonyms(update: StudyUpdate, tested_names: Collection[str]) -> None:
    output_counts = Counter(output.system for output in update.outputs)
    for name, settings in update.systems.items():
        missing_count = output_counts[name] - output_counts[name + ANTONYM_SUFFIX]
        has_count = name in tested_names and not settings.variants_only
        update.set_system_fields(name, {"without_antonym": missing_count if has_count else None})


def _add_story_scores(update: StudyUpdate, domain: GenerationDomain) -> None:
    originals = [output for output in update.outputs if not output.variant_of]
    sources = {name: settings.model_source for name, settings in update.systems.items()}
    scores = compute_mean_story_scores(domain, originals, sources)
    for name in sources:
        update.set_system_fields(name, {"story_score": scores.get(name)})
