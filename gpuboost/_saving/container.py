"""The bytes of a model file, and putting them on disk whole. See docs/model-format.md."""

from __future__ import annotations

import hashlib
import json
import secrets
import shutil
import struct
from os import fsync
from pathlib import Path
from typing import Any

from gpuboost._errors import require
from gpuboost._saving.state import FORMAT_VERSION, check_version
from gpuboost._saving.values import Decoder, encode

_MAGIC = b"\x89gpuboost\r\n\x1a"
_PREFIX = struct.Struct("<12sIQQ")  # magic, version, bytes of JSON, bytes of arrays
_CHECKSUM_BYTES = 32


def pack(content: Any) -> bytes:
    data = bytearray()
    header = json.dumps(encode(content, data), separators=(",", ":")).encode("ascii")
    body = _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header), len(data)) + header + data
    return body + hashlib.sha256(body).digest()


def unpack(header: memoryview, data: memoryview) -> Any:
    decoder = Decoder(data)
    content = decoder.decode(json.loads(str(header, "ascii")))
    require(decoder.position == len(data), "no bytes after the last array")
    return content


def read_sections(path: Path) -> tuple[memoryview, memoryview]:
    """Return the JSON and the arrays of a file of the right kind, version, length and checksum."""
    with path.open("rb") as file:
        prefix = file.read(_PREFIX.size)
        if not _MAGIC.startswith(prefix[: len(_MAGIC)]):
            raise ValueError(
                f"{path} is not a gpuboost model file. load opens what save wrote; "
                "open a pickle with pickle or joblib."
            )
        if len(prefix) < _PREFIX.size:
            raise ValueError(f"{path} is truncated: it has only {len(prefix)} bytes.")
        _, version, n_header, n_data = _PREFIX.unpack(prefix)
        check_version(version)
        rest = memoryview(file.read())
    if (surplus := len(rest) - n_header - n_data - _CHECKSUM_BYTES) != 0:
        size = len(prefix) + len(rest)
        raise ValueError(f"{path} is truncated or damaged: it has {size:,} bytes of {size - surplus:,}.")
    checksum = hashlib.sha256(prefix)
    checksum.update(rest[:-_CHECKSUM_BYTES])
    if checksum.digest() != rest[-_CHECKSUM_BYTES:]:
        raise ValueError(f"{path} is damaged: its checksum does not match its contents.")
    return rest[:n_header], rest[n_header:-_CHECKSUM_BYTES]


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the old file or the whole new one at `path`, whatever fails."""
    target = path.resolve()  # a link stays a link
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} exists and is not a regular file; pass the path of a file.")
    # Not `tempfile`, whose files only their owner may read.
    partial = target.with_name(f".gpuboost-{secrets.token_hex(8)}.tmp")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
