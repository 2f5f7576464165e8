"""Reusing archived outputs when the options and the source that generated them are given again."""

import hashlib
import secrets
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count
from cntrl.common.progress import logger
from cntrl.config.settings import BUNDLED_MODELS
from evalkit.generation.options import GENERATION_FIELDS
from evalkit.study.archive import list_archives
from evalkit.study.directory import StudyDirectory
from evalkit.study.records import Output, Prompt
from evalkit.study.settings import SystemSettings


def compute_fingerprint(settings: SystemSettings) -> str:
    """Digest the name, size and modification time of the files of a loaded model or function, and its knowledge.

    A bundled model is identified by its content, since an installation does not preserve modification times.
    """
    module = sys.modules.get(settings.source.rpartition(":")[0].removesuffix(".py"))
    if module and not getattr(module, "__file__", None):
        return secrets.token_hex(8)  # a notebook's function has no file whose changes could be detected
    sources = (getattr(module, "__file__", None) or settings.source, settings.knowledge)
    paths = sorted(path for source in filter(None, sources) for path in (Path(source), *Path(source).rglob("*")))
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.is_file()]
    digest = hashlib.sha256(repr(files).encode())
    if directory := BUNDLED_MODELS.get(settings.model_source):
        for path in sorted(filter(Path.is_file, directory.rglob("*"))):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def find_archived_outputs(
    study: StudyDirectory,
    name: str,
    settings: SystemSettings,
    fingerprint: str,
    prompts: Sequence[Prompt],
    current_outputs: Sequence[Output],
) -> list[Output]:
    """Return the newest archived outputs and variants of system `name` for `prompts`.

    With `settings.antonyms_of`, the base system's archived outputs must equal those in `current_outputs`.
    """
    remaining_prompts = {prompt.id: prompt for prompt in prompts}
    generation_fields = settings.model_dump(include=GENERATION_FIELDS)
    current_base_outputs = _group_by_prompt(current_outputs, settings.antonyms_of)
    outputs: list[Output] = []
    for archive in reversed(list_archives(study).values()):
        if not remaining_prompts or archive.read_fingerprints().get(name) != fingerprint:
            continue
        try:
            contents = archive.read_unverified_contents()
        except InputError:
            continue  # `evalkit restore` archives damaged files unchanged
        archived_settings = contents.settings.systems.get(name)
        if not archived_settings or archived_settings.model_dump(include=GENERATION_FIELDS) != generation_fields:
            continue
        archived_outputs = _group_by_prompt(contents.outputs, name)
        archived_base_outputs = _group_by_prompt(contents.outputs, settings.antonyms_of)
        previous_count = len(remaining_prompts)
        for prompt in contents.prompts:
            if (
                remaining_prompts.get(prompt.id) == prompt.strip_annotations()
                and prompt.id in archived_outputs
                and archived_base_outputs.get(prompt.id) == current_base_outputs.get(prompt.id)
            ):
                outputs += archived_outputs[prompt.id]
                del remaining_prompts[prompt.id]
        if reused_count := previous_count - len(remaining_prompts):
            logger.warning(f"{name}: reusing {format_count(reused_count, 'output')} from {archive.path}.")
    return outputs


def _group_by_prompt(outputs: Sequence[Output], system_name: str | None) -> Mapping[str, list[Output]]:
    groups: dict[str, list[Output]] = {}
    for output in sorted(outputs, key=lambda output: output.id):
        if output.original_system == system_name:
            groups.setdefault(output.prompt_id, []).append(output)
    return groups
