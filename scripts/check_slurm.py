"""Run the sbatch script of docs/cluster.md on a private one-node SLURM, and interrupt its tasks.

One task is requeued and another is cancelled and submitted again, each in the middle of a stack. Every
result must equal an uninterrupted run's. It needs root, Debian's slurm-wlm and the `test` extra:

    sudo .venv/bin/python scripts/check_slurm.py

The daemons listen on loopback only, keep everything in a temporary directory, and are stopped at the end.
"""

import contextlib
import ipaddress
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil
import tifffile

from fastdenoise.diagnostics.demo import synthesise_recording
from fastdenoise.io.atomic import get_work_path

DOCS = Path(__file__).parents[1] / "docs" / "cluster.md"
LONG_PLANE_COUNT = 2560  # several seconds' work, so that there is a checkpoint to resume from

# The two NoInAddrAny parameters bind the daemons to the host name's address, which main() checks.
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={directory}/munge.socket,cred_expire=5
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8192
PartitionName=test Nodes=ALL Default=YES State=UP
"""


def run_command(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def wait_until(description: str, condition: Callable[[], object], timeout: float = 300) -> None:
    """Poll `condition` until it is true, or raise TimeoutError after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {description}")
        time.sleep(0.2)


def find_free_ports() -> list[int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return [first.getsockname()[1], second.getsockname()[1]]


@contextlib.contextmanager
def start_daemon(directory: Path, *command: str) -> Iterator[psutil.Popen]:
    """Run `command` with its log in `directory`, and terminate it on exit."""
    log = directory / f"{command[0]}.log"
    with log.open("w") as file, psutil.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield process
        except BaseException:
            print(f"{log.name} ends:", *log.read_text().splitlines()[-10:], sep="\n  ")
            raise
        finally:
            process.terminate()


@contextlib.contextmanager
def start_slurm(directory: Path, host: str) -> Iterator[None]:
    """Run a one-node Slurm cluster on `host`, with its state in `directory`."""
    for name in ("state", "spool"):
        (directory / name).mkdir()
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))
    (directory / "slurm.conf").write_text(
        CONFIGURATION.format(host=host, ports=find_free_ports(), directory=directory)
    )
    os.environ["SLURM_CONF"] = str(directory / "slurm.conf")
    files = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            start_daemon(directory, "munged", "--foreground", f"--socket={directory}/munge.socket", *files)
        )
        wait_until("munged", (directory / "munge.socket").exists, 20)
        for name in ("slurmctld", "slurmd"):
            process = stack.enter_context(start_daemon(directory, name, "-D"))

            def get_listening_addresses(process: psutil.Popen = process) -> list[str]:
                return [
                    connection.laddr.ip
                    for connection in process.net_connections()
                    if connection.status == "LISTEN"
                ]

            wait_until(name, get_listening_addresses, 20)
            if not all(ipaddress.ip_address(address).is_loopback for address in get_listening_addresses()):
                raise RuntimeError(f"{name} listens beyond loopback, on {get_listening_addresses()}")
            print(f"{name} listens on {', '.join(get_listening_addresses())}")
        wait_until("the node", lambda: run_command("sinfo", "--noheader", "--format=%T") == "idle", 60)
        stack.callback(wait_for_empty_queue)
        stack.callback(run_command, "scancel", "--partition=test")
        yield


def wait_for_empty_queue() -> None:
    wait_until("the queue to empty", lambda: not run_command("squeue", "--noheader"))


def prepare_inputs() -> None:
    """Write the inputs, the model and the expected results. The two longest stacks go to shards 0 and 1."""
    noisy = synthesise_recording(frame_count=64, side=128).noisy
    Path("raw/more").mkdir(parents=True)
    for index in range(2):
        planes = np.random.default_rng(index).integers(len(noisy), size=LONG_PLANE_COUNT - index)
        tifffile.imwrite(f"raw/long{index}.tif", noisy[planes], imagej=True, metadata={"axes": "TYX"})
    for index in range(6):
        tifffile.imwrite(f"raw/more/short{index}.tif", noisy[index : 2 * index + 5], compression="zlib")
    Path("denoise.sbatch").write_text(re.findall(r"```bash\n(#!.*?)```", DOCS.read_text(), re.DOTALL)[0])
    run_command("fastdenoise", "fit", "raw/", "--recursive", "--effort", "fast", "-o", "scope.npz")
    run_command(
        "fastdenoise",
        "denoise",
        "raw/",
        "--recursive",
        "--model",
        "scope.npz",
        "-o",
        "uninterrupted/",
        "--quiet",
    )


def interrupt_tasks() -> None:
    job = run_command("sbatch", "--parsable", "denoise.sbatch")
    actions = {0: ("scontrol", "requeue"), 1: ("scancel",)}

    def interrupt_checkpointed_tasks() -> bool:
        for task in list(actions):
            if (get_work_path(Path(f"denoised/long{task}.tif"), "resume") / "state.json").exists():
                print(*(command := (*actions.pop(task), f"{job}_{task}")))
                run_command(*command)
        return not actions

    wait_until("both checkpoints", interrupt_checkpointed_tasks)
    wait_for_empty_queue()
    run_command("sbatch", "--array=1", "denoise.sbatch")
    wait_for_empty_queue()


def check_results() -> None:
    logs = {path.name: path.read_text() for path in sorted(Path().glob("slurm-*.out"))}
    for name, text in logs.items():
        print(f"{name}:", *text.splitlines(), sep="\n  ")
    expected, actual = (
        sorted(path.relative_to(directory) for path in Path(directory).rglob("*") if path.is_file())
        for directory in ("uninterrupted", "denoised")
    )
    if actual != expected:
        sys.exit(f"FAILED: expected {expected}, found {actual}")
    if differing := [
        name
        for name in actual
        if Path("uninterrupted", name).read_bytes() != Path("denoised", name).read_bytes()
    ]:
        sys.exit(f"FAILED: these differ from the uninterrupted run's: {differing}")
    if "".join(logs.values()).count("resumed from plane") != 2:
        sys.exit("FAILED: the two interrupted stacks did not both resume from their checkpoints")
    print(f"PASSED: {len(actual)} results equal the uninterrupted run's, and nothing else was left")


def main() -> None:
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    host = socket.gethostname()
    if os.geteuid() or not shutil.which("slurmctld"):
        sys.exit("This needs root, and SLURM: apt-get install slurm-wlm")
    if not ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
        sys.exit(f"SLURM would listen at the address of {host}, which is not loopback: see /etc/hosts")
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        Path(name).chmod(0o755)  # munged requires a world-accessible socket directory
        prepare_inputs()
        with start_slurm(Path(name), host.partition(".")[0]):
            interrupt_tasks()
        check_results()


if __name__ == "__main__":
    main()
