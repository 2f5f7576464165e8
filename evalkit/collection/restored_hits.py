"""Recovers the settings that determine the keys of live HITs, for a backup that was made before they were published.

Such a backup records neither their display mode nor whether identical outputs were published, as release 0.1.0 did.
With other settings, their votes would not be collected and their items would be paid for again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from cntrl.common.errors import InputError
from cntrl.common.progress import logger
from evalkit.collection.study_client import Activity
from evalkit.design.catalog import ItemCatalog
from evalkit.study.contents import DISPLAY_KEY
from evalkit.study.directory import StudyDirectory
from evalkit.study.settings import DisplayMode
from evalkit.study.storage.judged_records import read_published_items, read_record_keys
from evalkit.study.votes import REAL_ORIGINS, Origin


class _KeyMatch(NamedTuple):
    mode: DisplayMode
    key_count: int
    """The number of the server's HIT keys that `mode` reproduces."""
    unfiltered_group_ids: set[str]


def match_live_hits(study: StudyDirectory, catalog: ItemCatalog, activity: Activity) -> ItemCatalog:
    """Return the catalog that reproduces the most HIT keys in `activity`, and store its display mode."""
    server_keys = defaultdict(set)
    for annotation in (hit.parsed_annotation for hit in activity.hits):
        server_keys[annotation.group].add(annotation.content)
    with study.open_database() as connection:
        published_keys = read_published_items(connection, Origin.HUMAN).keys()
        is_mode_fixed = any(DISPLAY_KEY in read_record_keys(connection, origin) for origin in REAL_ORIGINS)
    if all(keys <= published_keys for keys in server_keys.values()):
        return catalog

    current_mode = catalog.display.mode
    modes = dict.fromkeys([current_mode, *DisplayMode])  # `max` returns the first of equal matches
    match = max((_match_keys(study, catalog, mode, server_keys) for mode in modes), key=lambda match: match.key_count)
    if match.mode is not current_mode:
        if is_mode_fixed:
            raise InputError(
                f"The live HITs of {study.path} use the display mode `{match.mode}`, but this directory has votes or "
                f"HITs in `{current_mode}`, so nothing was published. Restore the backup again, and run this command "
                "before any other."
            )
        study.update_settings({"display": match.mode.value})
        logger.warning(f"The live HITs use the display mode `{match.mode}`, so {study.path} now uses it too.")
    return ItemCatalog.from_study(study, match.unfiltered_group_ids)


def _match_keys(
    study: StudyDirectory, catalog: ItemCatalog, mode: DisplayMode, server_keys: Mapping[str, set[str]]
) -> _KeyMatch:
    contents = replace(catalog.contents, settings=catalog.contents.settings.model_copy(update={"display": mode}))
    filtered_counts, unfiltered_counts = (
        dict(
            _count_keys(ItemCatalog(study.path, contents, catalog.tasks, study.domain, catalog.seed, ids), server_keys)
        )
        for ids in ((), server_keys.keys())
    )
    unfiltered_ids = {key for key, count in unfiltered_counts.items() if count > filtered_counts.get(key, 0)}
    key_counts = filtered_counts | {group_id: unfiltered_counts[group_id] for group_id in unfiltered_ids}
    return _KeyMatch(mode, sum(key_counts.values()), unfiltered_ids)


def _count_keys(catalog: ItemCatalog, server_keys: Mapping[str, set[str]]) -> Iterator[tuple[str, int]]:
    """Yield the id of each group in `server_keys`, and the number of its keys that `catalog` reproduces."""
    for task_name in catalog.tasks:
        for systems in combinations([*catalog.systems, *catalog.variant_only_systems, ""], 2):
            keys = server_keys.get(catalog.compute_group_id(task_name, *systems))
            if keys and (group := catalog.build_group(task_name, *systems)):
                yield group.id, sum(item.key in keys for item in group.items)
