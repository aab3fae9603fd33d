"""Runs the training examples, and programs under torchrun with gloo on the loopback interface."""

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_example(name):
    """The example's global variables once it has run."""
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def torchrun(ranks, *program):
    """The finished process. A program that hangs or fails on any rank fails the test."""
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", __name__, *options, *program]
    env = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]),
        "OMP_NUM_THREADS": "1",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=env, **pipes) as process:
        try:
            out, err = process.communicate(timeout=400)
        finally:
            process.terminate()  # torchrun then stops its ranks, which a kill would leave running.
    assert process.returncode == 0, err[-6000:]
    return subprocess.CompletedProcess(command, 0, out, err)


if __name__ == "__main__":
    from torch.distributed import TCPStore, run

    # torchrun's store would listen on every interface, but it shares one that this process already has.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())
    run.main([f"--master-port={port}", *sys.argv[1:]])
