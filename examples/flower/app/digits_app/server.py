import digits
from flwr.app import ArrayRecord, ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

import fedgauge

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config, sites = context.run_config, context.run_config["sites"]
    strategy = FedAvg(min_available_nodes=sites, min_train_nodes=sites)
    strategy = fedgauge.flower_strategy(strategy, config["federation"])  # fedgauge
    plan = ConfigRecord({"local-epochs": digits.EPOCHS})
    strategy.start(grid, ArrayRecord([digits.untrained()]), num_rounds=config["rounds"], train_config=plan)
