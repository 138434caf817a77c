"""A private Slurm of one node, which lives in a folder and listens on loopback alone.

Its key, ports and configuration are separate, so it never meets a cluster that this machine belongs to.
"""

import getpass
import ipaddress
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

Found = TypeVar("Found")

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun")
PATIENCE_SECONDS = 600
# The node claims two cores and one typed GPU, whatever the machine has. The GPU is only a name.
GRES = "Name=gpu Type=a100 File=/dev/null\n"
CONFIGURATION = """
ClusterName=rehearsal
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=2
GresTypes=gpu
NodeName={host} NodeAddr={address} CPUs=2 RealMemory=4000 Gres=gpu:a100:1
PartitionName=only Nodes=ALL Default=YES State=UP
"""


@contextmanager
def one_node_slurm(folder: Path) -> Iterator[None]:
    """Meanwhile, the Slurm commands of this process and its children reach the new cluster."""
    os.environ["PATH"] += os.pathsep + "/usr/sbin"
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"There is no {missing[0]}. On Debian: apt-get install slurmctld slurmd slurm-client munge")
    _configure(folder)
    munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as daemons:
        daemons.enter_context(_daemon(folder, "munged", "-F", f"--socket={folder}/munge.socket", *munge))
        wait_for("munged to start", (folder / "munge.socket").exists, 30)
        daemons.enter_context(_daemon(folder, "slurmctld", "-D"))
        daemons.enter_context(_daemon(folder, "slurmd", "-D"))
        wait_for("the node to be idle", lambda: ask("sinfo", "--noheader", "--format=%T") == "idle", 60)
        try:
            yield
        finally:
            ask("scancel", "--partition=only")
            wait_until_empty()


def ask(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_for(what: str, look: Callable[[], Found | None], seconds: float = PATIENCE_SECONDS) -> Found:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}.")
        time.sleep(0.5)
    return found


def wait_until_empty() -> None:
    wait_for("the jobs to end", lambda: not ask("squeue", "--noheader"))


def _configure(folder: Path) -> None:
    host = socket.gethostname()
    address = socket.gethostbyname(host)
    if not ipaddress.ip_address(address).is_loopback:  # Slurm listens there, or else on every address
        sys.exit(f"{host} resolves to {address}, so Slurm would not stay on loopback. Use a container.")
    with socket.create_server((address, 0)) as first, socket.create_server((address, 0)) as second:
        ports = [free.getsockname()[1] for free in (first, second)]
    for name in ("state", "spool"):
        (folder / name).mkdir()
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    (folder / "gres.conf").write_text(GRES)
    (folder / "slurm.conf").write_text(
        CONFIGURATION.format(
            host=host.partition(".")[0], address=address, ports=ports, user=getpass.getuser(), folder=folder
        )
    )
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        del os.environ[name]
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")


@contextmanager
def _daemon(folder: Path, *command: str) -> Iterator[None]:
    with (
        (folder / f"{command[0]}.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True) as daemon,
    ):
        try:
            yield
        finally:
            daemon.terminate()
