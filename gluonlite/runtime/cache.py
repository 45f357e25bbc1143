"""Keeps compiled code on disk. Every process may share this cache, and any fault in it only costs a recompile.

An entry is one file, `<first digit of key>/<key>.entry`:

    gluonlite cache 1       the format's version
    <sha256>                of the key and everything below
    {...}                   one line of JSON
    ...                     the bytes of a stage

It is written under a temporary name and renamed, so readers need no lock. Each of the sixteen folders keeps its share
of the size limit by dropping the entries that were used longest ago.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gluonlite.core.errors import Error

_FORMAT = b"gluonlite cache 1"
_FOLDERS = "0123456789abcdef"
_OURS = re.compile(r"[0-9a-f]{64}\.(entry|[0-9a-f]{16}\.partial)")
_DEFAULT_LIMIT_MIB = 1024


def directory() -> Path:
    """Gives the folder of the cache."""
    chosen = os.environ.get("GLUONLITE_CACHE_DIR") or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gluonlite"
    )
    return Path(os.path.expanduser(chosen))


def limit_bytes() -> int:
    """Gives the most that the cache may hold."""
    text = os.environ.get("GLUONLITE_CACHE_MIB") or str(_DEFAULT_LIMIT_MIB)
    if not text.isdecimal():
        raise Error(f"GLUONLITE_CACHE_MIB is {text!r}", fix="set it to a whole number of mebibytes, such as 512")
    return int(text) << 20


@functools.cache
def compiler_version() -> str:
    """Gives a digest that changes with any of gluonlite's files, and with the libraries that it compiles with."""
    from importlib.metadata import version

    digest = hashlib.sha256(repr((sys.version, version("jaxlib"), version("llvmlite"))).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def key_of(*parts: object) -> str:
    """Gives the key for everything that decides an entry. Each part must have a complete `repr`."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _path(key: str) -> Path:
    return directory() / key[0] / f"{key}.entry"


def _seal(key: str, body: bytes) -> bytes:
    return b"%b\n%b\n" % (_FORMAT, hashlib.sha256(key.encode() + body).hexdigest().encode())


def load(key: str) -> tuple[Any, bytes] | None:
    """Gives the facts and bytes stored under `key`, if they are there and whole."""
    path = _path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    body = stored.split(b"\n", 2)[-1]
    if stored != _seal(key, body) + body:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    facts, _, data = body.partition(b"\n")
    return json.loads(facts), data


def store(key: str, facts: Any, data: bytes = b"") -> None:
    """Keeps `facts`, as JSON, and `data` under `key`, if the disk allows."""
    path, body = _path(key), json.dumps(facts).encode() + b"\n" + data
    folder_bytes = limit_bytes() // len(_FOLDERS)
    if len(body) > folder_bytes:
        return
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(_seal(key, body) + body)
        partial.replace(path)
    except OSError:
        _remove(partial)
    _trim(path.parent, folder_bytes)


def _trim(folder: Path, room_bytes: int) -> None:
    """Keeps as many of the most recently used files as fit in `room_bytes`, and removes the rest."""
    newest_first = sorted(_files_in(folder), key=lambda file: file[1].st_mtime_ns, reverse=True)
    for path, status in newest_first:
        room_bytes -= status.st_size
        if room_bytes < 0:
            _remove(path)


def remembered(key: Any, compute: Callable[[], Any]) -> Any:
    """Gives the value that the disk cache holds for `key`, or else calls `compute` and keeps its result there.

    This is for choices that are slow to make, such as the winner of a timing. The `repr` of `key` must say all that
    the choice depends on, including the device; the version of gluonlite is added. The value is kept as JSON, and is
    given as JSON reads it back, so a tuple comes as a list.
    """
    full_key = key_of("remembered", compiler_version(), key)
    if entry := load(full_key):
        return entry[0]
    value = json.loads(json.dumps(compute()))
    store(full_key, value)
    return value


def files() -> list[tuple[Path, os.stat_result]]:
    """Lists every entry, and whatever killed writers left. Other files in the directory are never touched."""
    return [file for name in _FOLDERS for file in _files_in(directory() / name)]


def clear() -> None:
    """Removes all that can be removed of `files()`."""
    for path, _ in files():
        _remove(path)


def _files_in(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    with contextlib.suppress(OSError):
        for name in filter(_OURS.fullmatch, os.listdir(folder)):
            with contextlib.suppress(FileNotFoundError):  # Another process has just renamed or dropped it.
                yield folder / name, (folder / name).stat()


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
