import json
import tarfile
from pathlib import Path

import pytest

from tests.collection.conftest import _isolate_network_clients  # noqa: F401

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"


@pytest.fixture(scope="session")
def expected():
    return json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())


@pytest.fixture(autouse=True)
def stored_directory(tmp_path, monkeypatch):
    """Extract the format 1 archive, and make it the working directory."""
    with tarfile.open(FIXTURE_DIRECTORY / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for path in [*tmp_path.rglob("*.json"), *tmp_path.rglob("*.toml")]:
        path.write_bytes(path.read_bytes().replace(b"$ROOT", tmp_path.as_posix().encode()))
    monkeypatch.chdir(tmp_path)
    return tmp_path
