"""Get at a file's contents: find it, unpack it, and tell its format."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO

from nestwise.errors import InputError, some

# Names often lie (an .xls that is text, a .csv that is gzipped), so the first bytes decide.
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "lzma": rb"\xfd7zXZ\x00",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "excel": rb"\xd0\xcf\x11\xe0",
    "sav": rb"\$FL[23]",
    "por": rb".{0,470}(SPSS PORT FILE|SPSSPORT)",
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\x00",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xpt": rb"HEADER RECORD\*{7}LIB",
    "parquet": rb"PAR1[\x00-\x1f]",
}
_PACKED = ("gzip", "bz2", "lzma", "zip")
_FOREIGN = {".rds", ".rda", ".rdata", ".json", ".xml", ".html", ".pdf", ".docx", ".tar", ".tgz"}


def locate(path: str | Path) -> Path:
    """The file that a path leads to."""
    try:
        file = Path(path).expanduser().resolve()
        if file.is_file():
            return file
        if file.exists():
            raise InputError(f"{str(path)!r} is not an ordinary file. Name a data file.")
        neighbours = sorted(p.name for p in file.parent.iterdir()) if file.parent.is_dir() else []
    except InputError:
        raise
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot open {str(path)!r}: {error}.") from error
    near = get_close_matches(file.name, neighbours, n=1)
    raise InputError(f"There is no file {str(path)!r}." + (f" Did you mean {near[0]!r}?" if near else ""))


@contextmanager
def unpacked(file: Path) -> Iterator[tuple[Path, str]]:
    """The file, or a temporary copy of what it packs, and its format."""
    suffix = Path(re.sub(r"\.(gz|bz2|xz|zip)$", "", file.name.lower())).suffix
    if suffix in _FOREIGN:
        raise InputError(f"{suffix} files cannot be read. Save the data as CSV, Excel, SPSS or Stata.")
    kind = _format(file)
    if kind not in _PACKED:
        yield file, kind
        return
    with tempfile.TemporaryDirectory(prefix="nestwise-") as folder:
        copy = Path(folder, "data")
        with reading("a compressed file"), ExitStack() as stack:
            packed = _only_member(file, stack) if kind == "zip" else import_module(kind).open(file)
            shutil.copyfileobj(stack.enter_context(packed), stack.enter_context(copy.open("wb")))
        if (kind := _format(copy)) in _PACKED:
            raise InputError("The file is compressed twice. Unpack it first.")
        yield copy, kind


@contextmanager
def reading(description: str) -> Iterator[None]:
    """Report whatever a format's library raises as a fault of the file."""
    try:
        yield
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a Rust library is not an Exception
        raise InputError(
            f"The file cannot be read as {description}: {str(error).rstrip('.') or type(error).__name__}. "
            "It may be damaged or protected by a password. Save it again from the program that made it."
        ) from error


def _format(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            head = stream.read(512)
    except OSError as error:
        raise InputError(f"Cannot open {str(file)!r}: {error.strerror}.") from error
    kind = next((kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), "text")
    if kind == "zip":
        with reading("a workbook or zip archive"), zipfile.ZipFile(file) as archive:
            members = archive.namelist()
        return "excel" if "[Content_Types].xml" in members else "ods" if "mimetype" in members else kind
    return kind


def _only_member(file: Path, stack: ExitStack) -> IO[bytes]:
    archive = stack.enter_context(zipfile.ZipFile(file))
    members = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        held = f"several files: {some(members)}. Unpack it and name one" if members else "no file"
        raise InputError(f"The archive holds {held}.")
    return archive.open(members[0])
