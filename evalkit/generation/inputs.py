"""Resolving a run's sources to files and systems, and detecting whether they are of kind `text`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from cntrl.chat.sources import is_chat_source
from cntrl.common.errors import InputError
from cntrl.config.settings import ModelSettings
from evalkit.generation.layouts.detection import has_text_content, has_text_layout
from evalkit.generation.layouts.discovery import find_system_file, find_systems, is_output_directory
from evalkit.generation.layouts.reader import LayoutReader
from evalkit.generation.layouts.tables import Columns
from evalkit.generation.options import GenerationOptions
from evalkit.generation.systems import is_file_source, is_model_source, resolve_system_source
from evalkit.generation.text_sources import expand_columns


def resolve_sources(
    reader: LayoutReader,
    systems: Mapping[str, str | os.PathLike[str]],
    output_paths: Iterable[Path],
    columns: Columns,
) -> dict[str, str]:
    """Return the source to store for each of `systems`, followed by every system found at `output_paths`."""
    sources = {}
    for name, given_source in systems.items():
        source = resolve_system_source(name, given_source)
        if Path(source).is_absolute() and is_output_directory(Path(source)):
            source = str(find_system_file(reader, Path(source), name, expand_columns(columns, name)))
        sources[name] = source
    for path in output_paths:
        if not path.exists():
            raise InputError(f"--outputs {path}: there is no such file or directory. Check the path.")
        for name, paths in find_systems(reader, path.resolve(), columns).items():
            if name in sources or len(paths) > 1:
                raise InputError(
                    f"--outputs {path}: the system {name} has two sources, {sources.get(name, paths[0])} and "
                    f"{paths[-1]}. Give each with --system NAME=FILE."
                )
            sources[name] = resolve_system_source(name, paths[0])
    return sources


def requires_text_kind(options: GenerationOptions) -> bool:
    """Return whether the options or the files of a new study indicate kind `text`."""
    sources = options.sources.values()
    has_chat = any(map(is_chat_source, sources))
    if options.columns or options.reference_path or (has_chat and not any(map(ModelSettings.load_if_present, sources))):
        return True
    output_paths = [Path(source) for source in sources if is_file_source(source)]
    paths = dict.fromkeys([*output_paths, *map(Path, filter(None, [options.prompt_source]))])
    if any(has_text_layout(options.reader, path) for path in paths):
        return True
    has_story_system = not sources or any(map(is_model_source, sources))
    return not has_story_system and any(has_text_content(options.reader, path) for path in paths)
