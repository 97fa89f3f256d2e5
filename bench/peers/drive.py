"""The steps of drive.js, for the peers in Python."""
import sys
import time

import numpy as np


def drive(action, calls_each=1):
    """Answers each line of the input by repeating `action`, which makes `calls_each` calls."""
    print("ready", flush=True)
    for seconds in map(float, sys.stdin):
        marks = [time.perf_counter()]
        while marks[-1] < marks[0] + seconds:
            action()
            marks.append(time.perf_counter())
        latencies = np.sort(np.diff(marks))
        p99 = latencies[int(0.99 * len(latencies))]
        print(calls_each * len(latencies), marks[-1] - marks[0], 1e6 * p99, flush=True)
