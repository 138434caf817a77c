"""One lock between processes, on any file system, which a dead holder cannot keep.

filelock does the locking. The system releases a `flock` when its holder dies. Some clusters' file systems
have none, and there the lock is a lease: a file that its holder touches every second, and that passes on once
it has lain still. Either file is removed on release.

A plain `FileLock` would not do: it leaves its file behind, and without `flock` it falls back to a marker that
a dead machine keeps for ever.
"""

import ctypes
import errno
import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import LeaseCompromise, SoftFileLease, Timeout, lock_descriptor

from routebench_dataset.errors import InputError

NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}
POLL_SECONDS = 0.05
HEARTBEAT_SECONDS = 1.0
LEASE_SECONDS = 60.0
"""Every process on a folder must agree on this, whatever its release."""


class BusyError(InputError):
    """Another process holds the lock."""


@contextmanager
def locked(path: Path, *, busy: str | None = None) -> Iterator[None]:
    """Hold the lock that `path` names. It is not re-entrant.

    Args:
        path: The lock's file. Missing folders above it are made.
        busy: What to say if a live process holds it. Without this, wait for it.

    Raises:
        BusyError: It is held, and `busy` was given.
        InputError: The file cannot be made.
    """
    with ExitStack() as held:
        try:
            taken = _take(path, held, wait=busy is None)
        except OSError as error:
            raise InputError(f"Cannot write in {path.parent}: {error.strerror}.") from None
        if not taken:
            raise BusyError(busy)
        yield


def _take(path: Path, held: ExitStack, wait: bool) -> bool:
    """False if another has the lock. Otherwise, closing `held` releases it."""
    try:
        while not (taken := _take_flock(path, held)) and wait:
            time.sleep(POLL_SECONDS)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        _remove(path)
        return _take_lease(path.with_name(f"{path.name}.lease"), held, wait)
    return taken


def _take_flock(path: Path, held: ExitStack) -> bool:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as attempt:
            descriptor = attempt.enter_context(path.open("ab")).fileno()
            try:
                if not lock_descriptor(descriptor, blocking=False):
                    return False
                # The last holder may have removed the file since it was opened, and then it locks nothing.
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    attempt.callback(_remove, path)
                    held.push(attempt.pop_all())
                    return True
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ESTALE):
                    raise


def _take_lease(path: Path, held: ExitStack, wait: bool) -> bool:
    stop = partial(_stop, threading.get_ident())
    lease = SoftFileLease(
        path, lease_duration=LEASE_SECONDS, heartbeat_interval=HEARTBEAT_SECONDS, on_compromise=stop
    )
    first = _last_touch(path)

    def holder_lives() -> bool:
        return _last_touch(path) not in (first, None)

    try:
        if wait:
            lease.acquire(poll_interval=POLL_SECONDS)
        else:  # only watching tells a live holder on another machine from a dead one, since clocks differ
            lease.acquire(2 * LEASE_SECONDS, POLL_SECONDS, cancel_check=holder_lives)
    except Timeout:
        return False
    held.callback(lease.release)
    return True


def _last_touch(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None


def _stop(holder: int, loss: LeaseCompromise) -> None:
    """A holder that was suspended for a whole lease must not write on beside its successor."""
    warnings.warn(f"Stopping, since this process has lost the lock {loss.lock_file}.", stacklevel=1)
    # No signal: a script's background job ignores SIGINT, and the holder need not be the main thread.
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(holder), ctypes.py_object(KeyboardInterrupt))


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that is open, which does no harm
        path.unlink()
