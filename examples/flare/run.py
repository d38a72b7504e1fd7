"""Trains a job in NVIDIA FLARE's simulator, with a process for each of three sites, and prints the report."""

import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import digits  # noqa: E402
import loopback  # noqa: E402

import fedgauge  # noqa: E402

SITES = [f"site-{site}" for site in range(3)]


def train(machine: loopback.Machine, federation: str) -> None:
    from nvflare.app_common.np.recipes.fedavg import NumpyFedAvgRecipe

    digits.write_shards(machine.folder, len(SITES))
    with chdir(HERE), redirect_stdout(sys.stderr):
        recipe = NumpyFedAvgRecipe(
            name="digits",
            model=digits.untrained().tolist(),
            min_clients=len(SITES),
            num_rounds=loopback.ROUNDS,
            train_script="client.py",
            train_args=str(machine.folder),
        )
        fedgauge.flare_job(recipe, federation)  # fedgauge
        recipe.export(str(machine.folder))
    simulate(machine, machine.folder / "digits")


def simulate(machine: loopback.Machine, job: Path) -> None:
    sites = ["--clients", ",".join(SITES), "--threads", len(SITES)]
    command = [sys.executable, HERE / "simulator.py", job, "--workspace", f"{job}-workspace", *sites]
    # The simulator gives every site the same variables, and so the same place.
    simulator = machine.start("simulator", command, {"PYTHONPATH": str(HERE.parent), "FEDGAUGE_LOCATION": "CH"})
    machine.wait("the job", lambda: simulator.poll() == 0)


if __name__ == "__main__":
    loopback.main("flare", train, needs="nvflare")
