import errno
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from routebench_dataset import InputError, locks
from routebench_dataset.locks import BusyError, locked
from routebench_dataset.training.run import PlannedRun, complete


@pytest.fixture
def without_flock(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)


@pytest.fixture(params=["flock", "lease"])
def lock(request, tmp_path):
    if request.param == "lease":
        request.getfixturevalue("without_flock")
    return tmp_path / "folder" / ".lock"


def die_holding(lock):
    if not (pid := os.fork()):
        try:
            with locked(lock):
                os.kill(os.getpid(), signal.SIGKILL)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


def test_a_second_holder_is_refused_and_no_file_is_left(lock):
    with locked(lock):
        for _ in range(2):  # a refusal must not remove the holder's file
            with pytest.raises(BusyError, match="taken"), locked(lock, busy="taken"):
                pass
    assert list(lock.parent.iterdir()) == []


def test_those_who_wait_take_turns(lock, monkeypatch):
    monkeypatch.setattr(locks, "POLL_SECONDS", 0.001)
    count = 0

    def add_one(_):
        nonlocal count
        with locked(lock):
            seen = count
            time.sleep(0.001)
            count = seen + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(40)))
    assert count == 40


def test_a_file_that_its_holder_has_just_removed_is_no_lock(tmp_path, monkeypatch):
    lock, real = tmp_path / ".lock", locks.lock_descriptor

    def after_a_release(*arguments, **options):
        monkeypatch.setattr(locks, "lock_descriptor", real)
        lock.unlink()
        return real(*arguments, **options)

    monkeypatch.setattr(locks, "lock_descriptor", after_a_release)
    with locked(lock), pytest.raises(BusyError), locked(lock, busy="taken"):
        pass


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_holder_holds_nothing(lock):
    die_holding(lock)
    assert list(lock.parent.iterdir())
    with locked(lock, busy="taken"):
        pass
    assert list(lock.parent.iterdir()) == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_lease_of_a_dead_machine_runs_out(tmp_path, without_flock, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)
    die_holding(tmp_path / ".lock")
    lease = tmp_path / ".lock.lease"
    record = [line for line in lease.read_text().splitlines() if not line.startswith("host=")]
    lease.write_text("\n".join([*record, "host=another-node", ""]))
    start = time.monotonic()
    with locked(tmp_path / ".lock", busy="taken"):
        assert time.monotonic() - start >= 0.3


def work_on_without_the_lease(folder):
    with locked(folder / ".lock"):
        (folder / ".lock.lease").unlink()
        for _ in range(1000):
            time.sleep(0.01)


@pytest.mark.parametrize("on_sigint", [signal.default_int_handler, signal.SIG_IGN])
def test_a_holder_that_has_lost_its_lease_is_stopped(tmp_path, without_flock, on_sigint, request):
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, on_sigint)))
    with pytest.warns(match="lost the lock"), pytest.raises(KeyboardInterrupt):
        work_on_without_the_lease(tmp_path)


def test_the_thread_that_held_the_lease_is_the_one_stopped(tmp_path, without_flock):
    with pytest.warns(match="lost the lock"), ThreadPoolExecutor(1) as pool:
        ended = pool.submit(work_on_without_the_lease, tmp_path).exception()
    assert isinstance(ended, KeyboardInterrupt)


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot write in .*file"), locked(tmp_path / "file" / ".lock"):
        pass


def planned(work):
    return PlannedRun("toy", "toy", {}, 0, {}, steps=1, checkpoints=0, tokens=1, bytes=None, work=work)


def test_a_run_is_trained_by_one_command(lock, monkeypatch):
    trained = []

    def work(folder):
        with pytest.raises(BusyError, match="Another command is training"):
            complete(planned(trained.append), folder)
        assert trained == []
        with monkeypatch.context() as patch:
            patch.setenv("RANK", "1")  # the command's own second process, under `accelerate launch`
            complete(planned(trained.append), folder)

    complete(planned(work), lock.parent)
    assert trained == [lock.parent]
    assert sorted(path.name for path in lock.parent.iterdir()) == ["manifest.json", "result.json", "run.json"]


def test_a_refused_run_leaves_no_folder(lock):
    def refuse(folder):
        raise InputError("no")

    with pytest.raises(InputError, match="no"):
        complete(planned(refuse), lock.parent)
    assert not lock.parent.exists()
