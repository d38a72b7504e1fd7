"""What collectors have sent to a data folder."""

import json
from contextlib import closing

from fedgauge.transports.folder import FolderLog
from support.memory import Memory


def logged(data_dir):
    with closing(FolderLog(data_dir)) as log:
        return [payload for _, _, payload in log.after(0, 10**6)]


def events(data_dir, kind):
    return [event for batch in logged(data_dir) for event in json.loads(batch)["events"] if event["type"] == kind]


def report(data_dir):
    return Memory().feed(logged(data_dir)).report()
