"""The `train/` scripts under `accelerate launch`."""

import json
import socket
import subprocess
import sys
from pathlib import Path


def train_in_two_processes(script, *arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}".split()
    path = Path(__file__).parents[2] / "train" / f"{script}.py"
    command = [sys.executable, *launch, path, *arguments, "--device", "cpu", "--json"]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
