import os
import platform
import subprocess
import sys

import pytest

from routebench_dataset import machine

FAULTS_OF_A_SECOND_ALLOCATION = """
import resource
from routebench_dataset.machine import keep_freed_memory

keep_freed_memory()
bytearray(64 << 20)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
bytearray(64 << 20)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
COMMAND_THEN_TORCH = """
from routebench_dataset.cli.app import main

try:
    main(["--version"])
except SystemExit:
    import torch
"""
on_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="these are GNU's libraries")


def run_python(code, **variables):
    """Its output, from a process that inherits none of the variables in question."""
    ours = ("OMP_WAIT", "GOMP_", "KMP_", "MALLOC_", "GLIBC_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=inherited | variables, stderr=subprocess.STDOUT, text=True)


@on_glibc
@pytest.mark.parametrize(
    ("users", "spins"),
    [
        ({}, machine.SHORT_WAITS["GOMP_SPINCOUNT"]),
        ({"GOMP_SPINCOUNT": "7"}, "7"),
        ({"OMP_WAIT_POLICY": "PASSIVE"}, "0"),
    ],
)
def test_torchs_threads_spin_briefly_unless_the_user_says_otherwise(users, spins):
    shown = run_python(COMMAND_THEN_TORCH, OMP_DISPLAY_ENV="VERBOSE", **users)
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown


def test_importing_the_package_leaves_the_environment_alone():
    code = "import os; before = dict(os.environ); import routebench_dataset; print(before == os.environ)"
    assert run_python(code) == "True\n"


@on_glibc
def test_freed_memory_is_used_again_unless_the_user_tunes_malloc():
    assert int(run_python(FAULTS_OF_A_SECOND_ALLOCATION)) < 16
    assert int(run_python(FAULTS_OF_A_SECOND_ALLOCATION, MALLOC_MMAP_THRESHOLD_="4096")) > 16


def test_another_c_library_is_left_alone(monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("musl", "1.2"))
    monkeypatch.setattr("ctypes.CDLL", lambda _: pytest.fail("mallopt is glibc's"))
    machine.keep_freed_memory()
