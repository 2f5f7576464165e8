"""Determines which directory and which process may change a study's live HITs and its Prolific study.

Copies of a study share its `id`, so the rating server records one owner. It stores digests, because a path may contain
a system's name. The study stores the readable location, which distinguishes a move from a copy on the same machine.
"""

import platform
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from cntrl.common.errors import InputError
from cntrl.common.progress import logger
from evalkit.collection.study_client import Activity, StudyClient
from evalkit.design.catalog import hash_identifier
from evalkit.study.directory import StudyDirectory
from evalkit.study.storage.publications import get_metadata, has_live_hits, set_metadata

_DOCUMENT_NAME, _METADATA_KEY = "OWNER", "owner"


class StudyLocation(BaseModel):
    study_id: str
    host: str
    path: str
    inode: int
    generation: int = 0
    """Incremented at each change of owner, so that the later of two records can be identified."""

    @classmethod
    def from_path(cls, path: Path, study_id: str) -> "StudyLocation":
        path = path.resolve()
        return cls(study_id=study_id, host=platform.node(), path=str(path), inode=path.stat().st_ino)

    def hash_names(self) -> "StudyLocation":
        names = ("study_id", "host", "path")
        digests = {name: hash_identifier(self.study_id, name, getattr(self, name)) for name in names}
        return self.model_copy(update=digests)

    def is_same_directory(self, other_location: "StudyLocation") -> bool:
        """Require one of host and inode to match: a restore changes the inode, and a new container the host name."""
        return self.path == other_location.path and (
            self.host == other_location.host or self.inode == other_location.inode
        )


def create_collection_lock(study_path: Path) -> FileLock:
    """Return the reentrant lock that serializes read-modify-write steps on the rating server and on Prolific."""
    return FileLock(study_path.resolve() / ".crowd.lock", is_singleton=True)


def record_location(study: StudyDirectory, study_id: str) -> None:
    """Store the location of a live format 1 study, which has no owner, so that later copies carry that location."""
    with study.open_database() as connection:
        if not get_metadata(connection, _METADATA_KEY):
            set_metadata(connection, _METADATA_KEY, StudyLocation.from_path(study.path, study_id).model_dump())


def claim_ownership(
    study: StudyDirectory,
    server: StudyClient,
    activity: Activity,
    *,
    take_over: bool = False,
    has_foreign_hits: bool = False,
) -> None:
    """Make `study` the owner, or raise `InputError` if another directory is the owner and `take_over` is false.

    `has_foreign_hits` is true if the server has open HITs that this directory can neither identify nor generate.
    """
    document, current_location = (
        server.fetch_document(_DOCUMENT_NAME),
        StudyLocation.from_path(study.path, server.study_id),
    )
    with study.open_database() as connection:
        stored_values, is_published = get_metadata(connection, _METADATA_KEY), has_live_hits(connection)
    stored_location = StudyLocation.model_validate(stored_values) if stored_values else None
    if stored_location and stored_location.study_id != current_location.study_id:
        if is_published:
            raise InputError(
                f"{study.path / 'study.toml'}: `id` was {stored_location.study_id!r} when the study was published. "
                "Restore it. For a separate study, run `evalkit generate-pairs` with another --study."
            )
        stored_location = None
    owner = StudyLocation.model_validate(document.value) if document.value else None
    if stored_location and activity.hits and (not owner or stored_location.generation > owner.generation):
        owner = stored_location.hash_names()  # the server has no record yet, or was restored from a backup

    is_owner = bool(owner and owner.is_same_directory(current_location.hash_names()))
    if not (is_owner or take_over) and (owner or has_foreign_hits):
        previous_location = (
            stored_location
            if stored_location and owner and owner.is_same_directory(stored_location.hash_names())
            else None
        )
        if not (previous_location and _was_moved_from(study, previous_location)):
            raise InputError(_describe_conflict(study.path, previous_location, is_published))
        logger.info(f"The study has moved from {previous_location.path}.")

    current_location.generation = (owner.generation if owner else 0) + (not is_owner)
    if document.value != (hashed_values := current_location.hash_names().model_dump()):
        document.write_value(hashed_values)
    if stored_location != current_location:
        with study.open_database() as connection:
            set_metadata(connection, _METADATA_KEY, current_location.model_dump())


def _was_moved_from(study: StudyDirectory, location: StudyLocation) -> bool:
    """Return whether `location` is on this machine and no longer contains the study."""
    if location.host != platform.node():
        return False
    previous_study = type(study)(Path(location.path))
    try:
        return not previous_study.exists() or previous_study.read_settings().id != location.study_id
    except (InputError, OSError):
        return False


def _describe_conflict(study_path: Path, owner: StudyLocation | None, is_published: bool) -> str:
    owner_name = f"{owner.path} on {owner.host}" if owner else "another directory with the same `id`"
    alternative = (
        "run `evalkit generate-pairs` with another --study"
        if is_published
        else f"set a new `id` in {study_path / 'study.toml'}"
    )
    return (
        f"The live HITs of this study belong to {owner_name}, and {study_path} is a copy, so nothing was changed. "
        f"If it replaces that directory, add --take-over. For a separate study, {alternative}."
    )
