import json
import shutil
import tarfile

import pytest

from tests.collection.conftest import _isolate_network_clients, evalkit, publish, server, study  # noqa: F401
from tests.compatibility.conftest import FIXTURE_DIRECTORY


@pytest.fixture(scope="session")
def unversioned_root(tmp_path_factory):
    """A directory with the studies that 4c0478f wrote. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("unversioned")
    with tarfile.open(FIXTURE_DIRECTORY / "stored.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def copy_unversioned(unversioned_root, tmp_path):
    """Copy one study that 4c0478f wrote, and return the path of the copy."""
    return lambda name: shutil.copytree(unversioned_root / name, tmp_path / name)


@pytest.fixture
def export_votes(command, tmp_path):
    def export_rows(study_path):
        command("evalkit", "export-votes", tmp_path / "votes.jsonl", "--study", study_path)
        return [json.loads(line) for line in (tmp_path / "votes.jsonl").read_text().splitlines()]

    return export_rows
