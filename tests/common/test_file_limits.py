"""Size limits on reading, and storage errors on writing."""

import errno
import gzip
import io
import os
import resource
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntrl.common import files
from cntrl.common.errors import InputError
from tests import tiny_models


def write_gzip_bomb(path, byte, megabytes=2048):
    path.write_bytes(gzip.compress(byte * 2**20) * megabytes)  # the members of a gzip file are concatenated
    return path


@contextmanager
def limit_file_size(max_bytes):
    """Writes past the limit fail in the kernel, as on a full disk, with EFBIG."""
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


@pytest.mark.parametrize("byte", [b"a", b"\n"])
@pytest.mark.parametrize(
    "arguments",
    [("cntrl", "generate", "--prompts"), ("evalkit", "metrics"), ("evalkit", "import", "--answer", "score")],
    ids=["generate", "metrics", "import"],
)
def test_gzip_bomb_is_rejected(command, tmp_path, monkeypatch, arguments, byte):
    monkeypatch.chdir(tmp_path)
    path = write_gzip_bomb(tmp_path / "input.jsonl.gz", byte)
    assert f"{path} decompresses to over 200 times" in command(*arguments, path, ok=False).stderr


def test_gzip_bomb_after_ordinary_text_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "RATIO_EXEMPT_BYTES", 1_000)
    path = write_gzip_bomb(tmp_path / "a.gz", b"a")
    path.write_bytes(gzip.compress("\n".join(map(str, range(5_000))).encode()) + path.read_bytes())
    with files.open_text(path) as stream:
        assert next(stream) == "0\n"
        with pytest.raises(InputError, match="200 times"):
            list(stream)


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
@pytest.mark.parametrize("read_stream", [list, lambda stream: stream.readlines(), lambda stream: stream.read()])
def test_limits_are_inclusive(tmp_path, monkeypatch, name, read_stream):
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 10)
    monkeypatch.setattr(files, "MAX_DOCUMENT_CHARACTERS", 11)
    path, encode = tmp_path / name, gzip.compress if name.endswith(".gz") else bytes
    path.write_bytes(encode(("é" * 10 + "\n").encode()))
    with files.open_text(path) as stream:
        assert "".join(read_stream(stream)) == "é" * 10 + "\n"
    path.write_bytes(encode(("é" * 11 + "\n").encode()))
    with pytest.raises(InputError, match=f"{name} has .*over 1[01] characters"), files.open_text(path) as stream:
        read_stream(stream)


@given(st.text("a\r\n\u2028é"), st.booleans())
def test_lines_match_standard_reader(tmp_path_factory, text, compressed):
    path = tmp_path_factory.getbasetemp() / ("lines.gz" if compressed else "lines.txt")
    path.write_bytes((gzip.compress if compressed else bytes)(text.encode("utf-8-sig")))
    with files.open_text(path) as stream:
        assert list(stream) == list(io.StringIO(text, newline=None))


def test_zip_bomb_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "votes.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 20_000_000)
    with pytest.raises(InputError, match="200 times"):
        files.check_zip_size(tmp_path / "votes.xlsx")


def write_checkpoint(path):
    import torch

    with files.write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        torch.save(torch.zeros(100_000), stream)


@pytest.mark.parametrize(
    "write_file",
    [
        lambda path: files.write_text(path, "a" * 100_000),
        lambda path: files.write_array(path, np.zeros(100_000)),
        pytest.param(write_checkpoint, marks=pytest.mark.slow),
    ],
    ids=["text", "array", "checkpoint"],
)
def test_failed_write_names_target_and_keeps_old_file(tmp_path, write_file):
    path = tmp_path / "output"
    write_file(path)
    previous = path.read_bytes()
    with pytest.raises(OSError) as exception_info, limit_file_size(50_000):
        write_file(path)
    assert (exception_info.value.errno, exception_info.value.filename) == (errno.EFBIG, str(path))
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == previous


@pytest.mark.slow
def test_failed_model_save_names_directory(tmp_path):
    from transformers import AutoModel, AutoTokenizer

    from cntrl.engine.weights import get_trainable_weights, save_pretrained

    source = tiny_models.save_encoder(tmp_path / "source")
    model, tokenizer = AutoModel.from_pretrained(source), AutoTokenizer.from_pretrained(source)
    with pytest.raises(OSError) as exception_info, limit_file_size(50_000):
        save_pretrained(tmp_path / "model", model, tokenizer, get_trainable_weights(model))
    assert (exception_info.value.errno, exception_info.value.filename) == (errno.EFBIG, str(tmp_path / "model"))
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(("free_bytes", "expected"), [(0, OSError), (2**30, RuntimeError)])
def test_error_without_errno_is_a_storage_error_only_on_full_disk(tmp_path, monkeypatch, free_bytes, expected):
    monkeypatch.setattr(files.shutil, "disk_usage", lambda path: SimpleNamespace(free=free_bytes))
    with pytest.raises(expected), files.attribute_write_errors(tmp_path / "shards"):
        raise RuntimeError("file write failed")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
@pytest.mark.parametrize("program", ["cntrl", "evalkit"])
def test_command_reports_storage_error_in_one_line(command, tmp_path, monkeypatch, program, code):
    def fail_fsync(descriptor):
        raise OSError(code, os.strerror(code))

    stories, output = tmp_path / "stories.txt", tmp_path / "output"
    stories.write_text("\n".join(map(" ".join, tiny_models.make_stories(20))))
    arguments = {
        "cntrl": ["prepare", stories, "--kind", "endings", "--knowledge", stories, "--out", output],
        "evalkit": ["generate-pairs", "--system", f"a={stories}", "--system", f"b={stories}", "--study", output],
    }
    monkeypatch.setattr(os, "fsync", fail_fsync)
    message = command(program, *arguments[program], ok=False).stderr.splitlines()[-1]
    assert message.startswith(f"Error: cannot use {output}") and os.strerror(code) in message


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.slow
def test_full_standard_output_gives_one_message(tmp_path):
    (tmp_path / "stories.txt").write_text("Tom ran home. He fell down.")
    with open("/dev/full", "w") as stdout:  # noqa: PTH123
        arguments = [sys.executable, "-m", "evalkit", "metrics", tmp_path / "stories.txt", "--json"]
        result = subprocess.run(arguments, stdout=stdout, stderr=subprocess.PIPE, text=True)
    [message] = result.stderr.splitlines()
    assert result.returncode == 1 and "standard output: No space left on device" in message
