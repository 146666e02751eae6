"""Replacing a file so that it is always whole: the old bytes or the new."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from pathlib import Path


def replace_file(path: Path, data: bytes, last_look: Callable[[], None] = lambda: None) -> None:
    """Keep the mode, the owner and any symbolic link. `last_look` may raise to call it off."""
    target = Path(os.path.realpath(path))
    old = target.stat() if target.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    # Renaming would get round a read-only file, and so would root.
    if old and not (old.st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "the file is read-only")
    temporary = target.with_name(f".gradlint-{os.urandom(6).hex()}.tmp")
    mode = 0o600 if old else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old:
            _copy_attributes(old, target, temporary)
        last_look()
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _copy_attributes(old: os.stat_result, source: Path, target: Path) -> None:
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):  # only root may give a file away
                os.chown(target, owner, group)
    if hasattr(os, "listxattr"):
        with contextlib.suppress(OSError):
            for name in os.listxattr(source):
                os.setxattr(target, name, os.getxattr(source, name))
    os.chmod(target, stat.S_IMODE(old.st_mode))
