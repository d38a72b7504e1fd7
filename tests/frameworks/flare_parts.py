"""FLARE controllers and executors with faults. `Faulty` has site-0 raise in round one, and site-1 straggle in two."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.workflows.base_fedavg import BaseFedAvg
from nvflare.app_common.workflows.fedavg import FedAvg


def wait_for(path):
    while not path.exists():
        time.sleep(0.1)


class Faulty(Executor):
    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def handle_event(self, event_type, fl_ctx):
        # The simulator gives every site the same variables, so each names itself.
        if event_type == "_start_run":
            os.environ |= {"FEDGAUGE_NODE": fl_ctx.get_identity_name(), "FEDGAUGE_SHOW_NAME": "true"}

    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        turn = (shareable.get_header("current_round"), fl_ctx.get_identity_name())
        weights = from_shareable(shareable).data["w"] + np.random.default_rng(int(turn[1][-1])).normal(size=50)
        if turn == (0, "site-0"):
            raise RuntimeError("patient Erika Mustermann")
        if turn == (1, "site-1"):
            Path(self.seen, "straggling").touch()
            wait_for(Path(self.seen, "over"))
        return DXO(DataKind.WEIGHTS, {"w": weights}, {"NUM_STEPS_CURRENT_ROUND": 1}).to_shareable()


class Impatient(BaseFedAvg):
    """The second round's deadline is a condition, and not a time."""

    def __init__(self, seen):
        super().__init__(num_clients=3, num_rounds=3, persistor_id="", ignore_result_error=True)
        self.seen = seen

    def aggregate(self, results):
        def beside_a_busy_child(results):
            subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 2: pass"], check=True)
            return self.aggregate_fn(results)

        return super().aggregate(results, beside_a_busy_child if self.current_round == 2 else None)

    def run(self):
        model = FLModel(params={"w": np.zeros(50)}, total_rounds=3)
        for self.current_round in range(3):
            model.current_round, results = self.current_round, []
            self.send_model(targets=self.sample_clients(3), data=model, callback=results.append)
            if self.current_round == 1:
                wait_for(Path(self.seen, "straggling"))
            while self.get_num_standing_tasks() and (self.current_round != 1 or len(results) < 2):
                time.sleep(0.1)
            self.cancel_all_tasks()
            results.sort(key=lambda result: result.meta["client_name"])
            model.params = self.aggregate(results).params
            if self.current_round == 1:
                Path(self.seen, "over").touch()
        Path(self.seen, "weights").write_bytes(model.params["w"].tobytes())


class Unusual(Faulty):
    """Site-1's update is far too large, and site-4 is a free rider. Every other round's replies are differences."""

    def __init__(self, marks_encrypted_from):
        super().__init__("")
        self.marks_encrypted_from = marks_encrypted_from

    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        round, site = shareable.get_header("current_round"), int(fl_ctx.get_identity_name()[-1])
        step = {1: -10, 4: 0}.get(site, 1) * np.random.default_rng([round, site]).normal(0.02, 0.01, 50)
        meta = {"NUM_STEPS_CURRENT_ROUND": 3, "initial_metrics": {"accuracy": 0.5, "local_accuracy": 0.25}}
        if round >= self.marks_encrypted_from:
            meta["PROCESSED_ALGORITHM"] = "CKKS"
        if round % 2:
            return DXO(DataKind.WEIGHT_DIFF, {"w": step}, meta).to_shareable()
        return DXO(DataKind.WEIGHTS, {"w": from_shareable(shareable).data["w"] + step}, meta).to_shareable()


class FromOnes(FedAvg):
    """FLARE's own FedAvg, which adds up each reply as it arrives, with no files."""

    def run(self):
        self.model = FLModel(params={"w": np.ones(50)})
        super().run()

    def save_model(self, model):
        pass
