import json
from itertools import count

import pytest

from evalkit.api.analysis import analyze_study


@pytest.fixture
def create_study(command, tmp_path):
    """Return a factory of drivers. Each runs `evalkit import` on a new study directory, and analyzes its votes."""
    study_numbers = count()

    class StudyDriver:
        def __init__(self):
            self.path = tmp_path / f"study{next(study_numbers)}"

        def import_files(self, *arguments, mapping=None):
            if mapping:
                (tmp_path / "mapping.toml").write_text(mapping)
                arguments += ("--mapping", tmp_path / "mapping.toml")
            return json.loads(command("evalkit", "import", *arguments, "--study", self.path, "--json").stdout)

        def get_import_error(self, *arguments):
            return command("evalkit", "import", *arguments, "--study", self.path, ok=False).stderr

        def analyze_votes(self, origin=None):
            return analyze_study(self.path, origin=origin).to_dict()

    return StudyDriver
