"""Users' paths, and replacing a file so that no failure leaves half of it."""

import errno
import os
import stat
import sys
import zlib
from contextlib import suppress
from pathlib import Path

# A save holds a lock on its temporary file, which the system releases if the process dies.
# Windows needs none, as it refuses to delete a file that is open.
if sys.platform != "win32":
    import fcntl


def expanded(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` expanded. As in a shell, and unlike in pathlib, an unknown `~user` stays as it is."""
    return Path(os.path.expanduser(path))


def write_atomically(content: bytes, path: Path) -> None:
    """Write beside `path` and then rename, which either happens completely or not at all."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise OSError(errno.EACCES, "it is not a writable file")  # a rename would replace it regardless
    prefix = f".saving-{zlib.crc32(os.fsencode(path.name)):08x}-"  # the name itself may leave no room
    for earlier in path.parent.glob(f"{prefix}*.tmp"):
        _delete_if_abandoned(earlier)

    # Not tempfile, whose files are private: a new file gets the permissions that any other would.
    temporary = path.with_name(f"{prefix}{os.urandom(8).hex()}.tmp")
    file = temporary.open("xb")
    try:
        if sys.platform != "win32":
            with suppress(OSError):  # where a file system has no locks, no save deletes another's file
                fcntl.flock(file, fcntl.LOCK_EX)
        if path.exists():
            temporary.chmod(stat.S_IMODE(path.stat().st_mode))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
        if sys.platform == "win32":  # which cannot rename an open file either
            file.close()
        temporary.replace(path)
    except FileNotFoundError:  # another save came upon the file in the instant when it had no lock
        write_atomically(content, path)
    finally:
        with suppress(OSError):  # closing would only repeat a failed write
            file.close()
        temporary.unlink(missing_ok=True)


def _delete_if_abandoned(temporary: Path) -> None:
    with suppress(OSError):  # it is in use, or already gone
        if sys.platform != "win32":
            with temporary.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        temporary.unlink()
