"""Runs that write their files as FederatedScope and CodeCarbon do, and stop anywhere on the way for a follower to look.

Each is a generator, which yields at every moment between two writes, and inside each write at random bytes.
"""

import gzip
import json
from pathlib import Path

from support.codecarbon_files import row, table

HEADER = "role,energy_grid,emissions,workload,CPU_model,GPU_model,CPU_used,GPU_used,energy_consumed,sample_size\n"
# In quotes, with a comma and a letter of several bytes.
CPU = '"AMD Ryzen™ 7 3700X, 8 cores"'


def written(path, content, random, mode="wb"):
    content = content.encode() if isinstance(content, str) else content
    cuts = {random.randrange(len(content)) for _ in range(random.randrange(3))}
    # Inside the last number, and inside a character.
    cuts |= {cut for cut in (0, len(content) - 3, content.rfind("™".encode()) + 1) if random.random() < 0.3}
    with Path(path).open(mode, buffering=0) as file:
        done = 0
        for cut in sorted(cuts):
            done += file.write(content[done:cut])
            yield
        file.write(content[done:])
    yield


def rewritten(path, content, random):
    """In place, by a rename over it, or after it was removed."""
    way = random.choice(["in place", "in place", "rename", "remove"])
    if way == "rename":
        yield from written(f"{path}.tmp", content, random)
        Path(f"{path}.tmp").replace(path)
        yield
        return
    if way == "remove":
        Path(path).unlink(missing_ok=True)
        yield
    yield from written(path, content, random)


def federatedscope_run(folder, random, *, rounds=3, stops_after=None, stamped=True, trust=True, private=False):
    """With `trust` it is FederatedTrust's. The final tests' second lines differ, so that taking the first shows."""
    outdir = "exp/digits" + "/sub_exp_20250314120000" * stamped
    config = (
        f"expname: digits\nfederate:\n  client_num: 4\n  sample_client_num: 2\n  total_round_num: {rounds}\n"
        f"model:\n  type: convnet2\nnbafl:\n  epsilon: 10.0\n  use: {str(private).lower()}\noutdir: {outdir}\n"
        "sgdmf:\n  use: false\ntrain:\n  local_update_steps: 3\n"
    )
    sheet = {"project": {"overview": "Digits"}, "system": {"avg_time_minutes": ""}}
    statistics = {"class_distribution": {"aB": 30, "cD": 10}, "entropy_distribution": {"eF": 1.0, "gH": 0.5}}
    rows, trained_kg, raw = [HEADER], 0.0, folder / "eval_results.raw"

    def result(role, state, figures):
        return written(raw, f"{ {'Role': role, 'Round': state, 'Results_raw': figures} }\n", random, "ab")

    def worked(role, workload, samples):
        kwh = random.uniform(1, 9)
        rows.append(f"{role},100.0,{kwh / 10},{workload},{CPU},,True,False,{kwh},{samples}.0\n")
        if trust:
            yield from rewritten(folder / "emissions.csv", "".join(rows), random)
        return kwh / 10

    def trained(state):
        nonlocal trained_kg
        for client in random.sample(range(1, 5), 2):
            trained_kg += yield from worked("client", "training", 110 + client)
            yield from result(f"Client #{client}", state, {"train_total": 110 + client})

    def tested(state):
        for client in (1, 2, 3):
            yield from result(f"Client #{client}", state, {"test_acc": random.random(), "test_avg_loss": 1.25 * client})

    yield
    folder.mkdir()
    yield from written(folder / "config.yaml", config, random)
    if trust:
        yield from written(folder / "factsheet.json", json.dumps(sheet), random)
    last = stops_after or rounds
    for state in range(last):
        if trust:
            yield from written(folder / "statistics.json", json.dumps(statistics), random)
        yield from trained(state)
        yield from worked("server", "aggregation", 0)
        yield from tested(state + 1)
        yield from result("Server #", state + 1, {"test_acc": [0.5, 0.5, 0.5]})
    if stops_after:
        yield from trained(last)
    yield from result("Server #", "Final", {"client_best_individual": {"test_acc": 0.75}})
    yield from tested(rounds + 1 if stops_after else last)
    yield from written(folder / "eval_results.raw.gz", gzip.compress(raw.read_bytes(), mtime=0), random)
    raw.unlink()
    yield
    if trust:
        sheet["system"] = {"avg_time_minutes": 7.5, "avg_model_size": 2500}
        sheet["system"] |= {"total_upload_bytes": 100_001, "total_download_bytes": 200_003}
        sheet["sustainability"] = {"emissions_training": trained_kg}
        yield from written(folder / "factsheet.json", json.dumps(sheet), random)
        yield from written(folder / "federatedtrust_results.json", '{"trust_score": 0.5}', random)


def codecarbon_runs(path, random, *, runs=3, updates=False, backs_up=False):
    """Trackers that flush a few times each. With `updates` a run has one row. With `backs_up` the columns change."""
    rows, more = [], {}
    yield
    for number in range(1, runs + 1):
        seconds = kwh = 0
        for step in range(random.randint(1, 3)):
            # `stop` comes right after a flush, and adds next to nothing.
            is_stop = step and random.random() < 0.3
            seconds += 0.25 if is_stop else random.randint(10, 99)
            kwh += 0.001 if is_stop else random.uniform(1, 2)
            if backs_up and rows and not more and random.random() < 0.4:
                path.rename(f"{path}.bak")
                rows, more = [], {"wue": 0.0}
                yield
            new = row(number, seconds, kwh, cpu_model=CPU) | more
            new["energy_consumed"] = new.pop("energy_consumed")  # last, where a cut leaves a valid, lower figure
            rows = [each for each in rows if not (updates and each["run_id"] == new["run_id"])] + [new]
            if updates or len(rows) == 1 or random.random() < 0.3:
                yield from rewritten(path, table(*rows), random)
            else:
                yield from written(path, table(new).partition("\n")[2], random, "ab")
