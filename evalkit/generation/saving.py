"""Saving generated outputs under the study's lock, without changing any that were published or judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count
from evalkit.generation.antonyms import PLACEBO_SUFFIX
from evalkit.study.archive import create_archive, log_archive
from evalkit.study.contents import StudyContents
from evalkit.study.directory import Losses, StudyDirectory
from evalkit.study.judged import delete_stale_trial_rows
from evalkit.study.records import AntonymPair, Output, Prompt
from evalkit.study.settings import StudySettings, SystemSettings
from evalkit.study.storage.connection import lock_database
from evalkit.study.storage.judged_records import read_records, read_voted_items
from evalkit.study.storage.publications import has_live_hits
from evalkit.study.votes import REAL_ORIGINS, TRIAL_ORIGINS


@dataclass
class StudyUpdate:
    """The new state of a study, which is built in memory while systems run."""

    domain_name: str
    settings: dict[str, Any]
    """Top-level keys of study.toml, other than `kind` and `systems`."""
    systems: dict[str, SystemSettings]
    prompts: list[Prompt]
    outputs: list[Output]
    losses: Losses
    fingerprints: dict[str, str]

    def set_system_fields(self, name: str, fields: Mapping[str, Any]) -> None:
        self.systems[name] = self.systems[name].model_copy(update=fields)


def find_judged_systems(study: StudyDirectory, outputs: Sequence[Output]) -> set[str]:
    """Return the systems of `outputs` that have human or model votes; all of them if the study has live HITs."""
    system_names = {output.original_system for output in outputs}
    if not system_names or not study.exists():
        return set()
    with study.open_database() as connection:
        if has_live_hits(connection):
            return system_names
        items = [item for origin in REAL_ORIGINS for item in read_voted_items(connection, origin)]
    return system_names & {name for item in items for name in (item.system_a, item.system_b)}


def save_update(study: StudyDirectory, initial_outputs: Sequence[Output], update: StudyUpdate) -> None:
    """Write `update`, and keep the systems that another command has added since `initial_outputs` were read."""
    with study.lock_outputs():
        contents = study.open_or_create(study.path).read_contents()
        known_systems = {*update.systems, *(output.original_system for output in initial_outputs)}
        added_outputs = [output for output in contents.outputs if output.original_system not in known_systems]
        known_outputs = {output.id: output for output in contents.outputs if output.original_system in known_systems}
        has_conflict = known_outputs != {output.id: output for output in initial_outputs}
        new_outputs = {output.id: output for output in update.outputs}
        base_ids = known_outputs.keys() & {output.variant_of for output in added_outputs}
        has_conflict |= any(new_outputs.get(output_id) != known_outputs[output_id] for output_id in base_ids)
        if has_conflict or (added_outputs and contents.prompts != update.prompts):
            raise InputError(f"Another command has changed the outputs in {study.path}. Run this one again.")
        added_losses = {name: losses for name, losses in study.read_losses().items() if name not in known_systems}
        added_digests = {
            name: digest for name, digest in study.read_fingerprints().items() if name not in known_systems
        }
        merged_update = replace(
            update,
            outputs=update.outputs + added_outputs,
            losses=added_losses | update.losses,
            fingerprints=added_digests | update.fingerprints,
        )
        _write_update(study, contents, merged_update)


def _write_update(study: StudyDirectory, old_contents: StudyContents, update: StudyUpdate) -> None:
    outputs_by_id = {output.id: output for output in update.outputs}
    replaced_outputs = [output for output in old_contents.outputs if outputs_by_id.get(output.id) != output]
    judged_systems = find_judged_systems(
        study, old_contents.outputs
    )  # the study may have been published during generation
    if conflicts := judged_systems & {output.original_system for output in replaced_outputs}:
        raise InputError(
            f"The outputs of {min(conflicts)} were just published or judged, so {study.path} is unchanged."
        )
    # The first output of a prompt supplies the context that raters see, so a judged study keeps its order.
    fixed_order = [output.original_system for output in old_contents.outputs] if judged_systems else []
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys([*fixed_order, *update.systems]))}
    outputs = sorted(update.outputs, key=lambda output: (ranks.get(output.original_system, len(ranks)), output.system))
    pairs = [pair for output in outputs if (pair := _create_pair(output))]
    settings = StudySettings.model_validate(
        {
            "id": old_contents.settings.id,
            "kind": update.domain_name,
            "display": update.settings.get("display", old_contents.settings.display),
            "systems": old_contents.settings.systems,
        }
    )
    if old_contents.outputs:
        _archive_replaced_outputs(
            study, old_contents, StudyContents(settings, update.prompts, outputs, pairs), len(replaced_outputs)
        )
    study.write_fingerprints({})  # a kill during the next writes must not leave the fingerprints of other outputs
    study.write_prompts(update.prompts)
    study.write_outputs(outputs, pairs)
    study.write_losses(update.losses)
    kind = settings.model_dump(mode="json", exclude_defaults=True).get("kind")
    systems = {name: system.model_dump() for name, system in update.systems.items()}
    study.update_settings({"kind": kind, **update.settings, "systems": systems})
    study.write_fingerprints(update.fingerprints)


def _archive_replaced_outputs(
    study: StudyDirectory, old_contents: StudyContents, new_contents: StudyContents, replaced_count: int
) -> None:
    """Archive trial votes with the outputs that they judged, so that they are not attributed to the new ones."""
    with study.open_database() as connection:
        lock_database(connection)
        if changes := new_contents.find_changes(read_records(connection, *REAL_ORIGINS)):
            raise InputError(
                f"This would change how raters saw `{changes[0][1]}`, so {study.path} is unchanged. Add the new "
                "outputs under another name, or use another --study."
            )
        if not (replaced_count or new_contents.find_changes(read_records(connection, *TRIAL_ORIGINS))):
            return
        archive = create_archive(study, connection)
        vote_count = delete_stale_trial_rows(connection, old_contents, new_contents)
    vote_summary = f" and {format_count(vote_count, 'sandbox or rehearsal vote')}" if vote_count else ""
    log_archive(study, archive, f"Replacing or removing {format_count(replaced_count, 'output')}{vote_summary}. They")


def _create_pair(output: Output) -> AntonymPair | None:
    if not (output.variant_of and output.change):
        return None
    is_placebo = output.system.endswith(PLACEBO_SUFFIX)
    return AntonymPair(original=output.variant_of, variant=output.id, placebo=is_placebo, **output.change.model_dump())
