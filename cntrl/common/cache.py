"""The cache directory, and the resolution of a source (path, URL or Hugging Face dataset) to a local file."""

import hashlib
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from cntrl.common.errors import InputError
from cntrl.common.files import write_atomically
from cntrl.common.progress import track_progress

DATASET_PREFIX = "hf:"
STARTER_SOURCE = "starter"
"""The source name of the bundled knowledge base."""


def get_cache_directory() -> Path:
    """Return the directory that stores downloads and embedded knowledge bases."""
    default_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cntrl"
    return Path(os.environ.get("CNTRL_CACHE") or default_directory)


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def resolve_source(source: str) -> str:
    """Make a knowledge `source` independent of the working directory."""
    return source if source == STARTER_SOURCE or is_url(source) else str(Path(source).resolve())


def resolve_model(name: str) -> str:
    """Make a model `name` (a directory or a Hugging Face Hub id) independent of the working directory."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def fetch_corpus_file(source: str, split: str) -> Path:
    """Return a local file for a path, a URL or `hf:NAME[[:CONFIGURATION]:SPLIT]`. `split` is the default SPLIT."""
    if source.startswith(DATASET_PREFIX):
        return _export_dataset(source, split)
    if re.fullmatch(r"\w[\w-]*/[\w-]+", source) and not Path(source).parent.exists():
        raise InputError(f"There is no file {source}. For a Hugging Face dataset, write {DATASET_PREFIX}{source}.")
    return fetch_file(source)


def fetch_file(source: str) -> Path:
    """Return `source` as a path or, if it is a URL, the path of its cached download."""
    if not is_url(source):
        return Path(source)
    path = _get_download_path(source, Path(urlsplit(source).path).name)
    if not path.exists():
        _download_file(source, path)
    return path


def _get_download_path(source: str, file_name: str) -> Path:
    return get_cache_directory() / "downloads" / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}-{file_name}"


def _export_dataset(source: str, split: str) -> Path:
    """Write a dataset as JSON Lines. `datasets` has its own download cache, so the export is never reused."""
    try:
        import datasets
    except ModuleNotFoundError as error:
        raise InputError(f"{source} needs Hugging Face's `datasets`: pip install '.[datasets]'.") from error
    name, *qualifiers = source.removeprefix(DATASET_PREFIX).split(":", 2)
    configuration = qualifiers[0] if len(qualifiers) == 2 else None
    split = qualifiers[-1] if qualifiers else split
    datasets.disable_progress_bars()
    try:
        with track_progress(f"Loading {source}", None):
            dataset = datasets.load_dataset(name, configuration, split=split)
    except (OSError, ValueError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[0].rstrip(".")
        raise InputError(f"Cannot load {source}: {reason}. Write it as hf:NAME or hf:NAME:SPLIT.") from error
    path = _get_download_path(f"{source} {split}", f"{Path(name).name}.jsonl")
    with write_atomically(path) as temporary_path:
        dataset.to_json(temporary_path)
    return path


def _download_file(url: str, path: Path) -> None:
    import httpx

    try:
        # The identity encoding keeps a `.gz` file compressed.
        with httpx.stream("GET", url, follow_redirects=True, headers={"Accept-Encoding": "identity"}) as response:
            total_bytes = int(response.raise_for_status().headers.get("Content-Length", 0)) or None
            with (
                track_progress(f"Downloading {url}", total_bytes) as advance_progress,
                write_atomically(path) as temporary_path,
                temporary_path.open("wb") as stream,
            ):
                for chunk in response.iter_raw():
                    advance_progress(stream.write(chunk))
    except httpx.HTTPError as error:
        reason = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(f"Cannot download {url}: {reason}. Check the URL, or give a file.") from error
