"""The files of a small FederatedTrust run, with invented values."""

import json

CONFIG = """
expname: digits
outdir: /home/alice/exp/sub_exp_20250314120000
data: {type: digits, root: /home/alice/data, transform: [[Normalize, {table: /home/alice/means}]]}
federate: {client_num: 4, sample_client_num: 2, sample_client_rate: -1.0, method: FedAvg, total_round_num: 2}
fedprox: {use: true}
train: {local_update_steps: 3, optimizer: {lr: 1e-3}}
"""
EMISSIONS = """role,energy_grid,emissions,workload,CPU_model,GPU_model,CPU_used,GPU_used,energy_consumed,sample_size
client,100.0,0.1,training,AMD FX-9590,,True,False,1.0,11.0
client,100.0,0.2,training,AMD FX-9590,1 x Tesla T4,False,True,2.0,12.0
server,200.0,0.1,aggregation,AMD FX-9590,,True,False,0.5,0.0
client,100.0,0.1,training,AMD FX-9590,,True,False,1.0,11.0
client,100.0,0.4,training,AMD FX-9590,,True,False,4.0,13.0
server,200.0,0.1,aggregation,AMD FX-9590,None,True,False,0.5,0.0
"""
RESULTS = """{'Role': 'Client #1', 'Round': 0, 'Results_raw': {'train_total': 11, 'train_loss': 2.5}}
{'Role': 'Client #2', 'Round': 0, 'Results_raw': {'train_total': 12, 'train_loss': nan}}
{'Role': 'Client #1', 'Round': 1, 'Results_raw': {'train_total': 11}}
{'Role': 'Client #3', 'Round': 1, 'Results_raw': {'train_total': 13}}
{'Role': 'Client #1', 'Round': 2, 'Results_raw': {'test_acc': np.float64(0.5), 'test_avg_loss': inf}}
{'Role': 'Client #3', 'Round': 2, 'Results_raw': {'test_acc': 0.75, 'test_avg_loss': 1.5e-01}}
{'Role': 'Server #', 'Round': 2, 'Results_raw': {'test_acc': [0.5, 0.75]}}
{'Role': 'Server #', 'Round': 'Final', 'Results_raw': {'client_best_individual': {'test_acc': 0.75}}}
"""
FACTSHEET = {
    "system": {"total_upload_bytes": 1001, "total_download_bytes": 2001, "avg_model_size": "2.5M"},
    "configuration": {"trainable_param_num": 12},
    "sustainability": {"emissions_training": 0.8},
}
STATISTICS = {"class_distribution": {"aB": 30, "cD": 10}, "entropy_distribution": {"eF": 1.0, "gH": 0.5}}
FILES = {
    "config.yaml": CONFIG,
    "emissions.csv": EMISSIONS,
    "eval_results.raw": RESULTS,
    "factsheet.json": json.dumps(FACTSHEET),
    "statistics.json": json.dumps(STATISTICS),
}
