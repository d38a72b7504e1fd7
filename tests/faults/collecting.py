"""A training process that is there to be killed: `collecting.py FEDERATION JOURNAL STOP_FILE G_PER_KWH`.

Its journal says which call it is about to make, and which have returned. A restart goes on with the next round.
"""

import sys
import time
from pathlib import Path

from fedgauge import Collector

if __name__ == "__main__":
    federation, journal, stop, g_per_kwh = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), float(sys.argv[4])
    with journal.open("ab", buffering=0) as notes:
        number = journal.read_text().count("calling")
        collector = Collector(federation, node="site", location="CH", g_per_kwh=g_per_kwh, watts=50)
        while not stop.exists():
            number += 1
            size = 1_000_000 + number
            notes.write(f"calling {number} {size}\n".encode())
            collector.sent(number, size)
            notes.write(f"returned {number} {size}\n".encode())
            time.sleep(0.25)
        while not collector.flush(5):
            time.sleep(0.5)
