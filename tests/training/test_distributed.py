"""Several processes under torchrun."""

import os
import socket
import subprocess
import sys
from contextlib import nullcontext

import torch

from roadextract.training.distributed import Distributed
from tests.runs import TINY, make_training_job
from tests.support import run_command


def load_gradient(directory):
    """After one step, Adam's first moment is proportional to that step's gradient."""
    state = torch.load(directory / "checkpoint.pt", weights_only=True)["learner"]["optimiser"]["state"]
    return torch.cat([moments["exp_avg"].flatten() for moments in state.values()])


def test_two_processes_average_their_gradients(data, recipe, tmp_path, monkeypatch):
    recipe.write_text(TINY + "clip_norm = 0\nmixed_precision = false\n")
    command = *make_training_job(data, recipe), "--steps", 1, "--device", "cpu", "-o"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    rendezvous = "--master-addr", "127.0.0.1", "--master-port", port
    launcher = "-m", "torch.distributed.run", "--nproc-per-node", 2, *rendezvous
    process = subprocess.run(
        list(map(str, [sys.executable, *launcher, "-m", "roadextract", *command, tmp_path / "two"])),
        env=os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Steps: 1\n") == 1

    # Crops and dropout are seeded from the rank, so a single process can reproduce each rank.
    monkeypatch.setattr(Distributed, "is_main", True)
    for rank in (0, 1):
        group = nullcontext(Distributed(torch.device("cpu"), rank))
        monkeypatch.setattr("roadextract.training.trainer.join_process_group", lambda *_, group=group: group)
        run_command(*command, tmp_path / str(rank))
    first, second, both = (load_gradient(tmp_path / name) for name in ("0", "1", "two"))
    assert (first - second).norm() > 0.3 * both.norm()
    assert (both - (first + second) / 2).norm() < 0.01 * both.norm()
