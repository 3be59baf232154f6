#!/usr/bin/env python3
"""What an idle cell of ten costs in requests, and how soon it then returns a task.

Usage: idle-cell [MINUTES [ROUNDS]]. Its settings are the defaults, and each request takes 50 ms more.
"""

import random
import statistics
import sys
import time

from cell import scratch_cell, spread
from slow_link import SlowLink

# Longer than a cell takes to slow down.
IDLE_AFTER_SECONDS = 40

MINUTES_A_MONTH = 730 * 60


def main(minutes: int = 15, rounds: int = 10) -> None:
    with scratch_cell() as cell:
        port = cell.use_minio()
        cell.build_busybox()
        link = SlowLink(port, 0.05)
        cell.env["AWS_ENDPOINT_URL"] = link.url
        cell.start_daemons(10, "--cpus=1", "--memory=1GiB")
        cell.time_trivial_job("warm-up")
        busy = [cell.time_trivial_job(f"busy-{number}") for number in range(3)]

        time.sleep(IDLE_AFTER_SECONDS)
        monthly = []
        for _ in range(minutes):
            before = len(link.prices)
            time.sleep(60)
            monthly.append(sum(link.prices[before:]) * MINUTES_A_MONTH)
        print(f"dollars a month: {statistics.mean(monthly):.2f}; by the minute, {spread(monthly)}")

        times = []
        for number in range(rounds):
            time.sleep(random.uniform(0, 3) + (IDLE_AFTER_SECONDS if number else 0))
            times.append(cell.time_trivial_job(f"round-{number}"))
        ratio = statistics.median(times) / statistics.median(busy)
        print(f"a task returns in {spread(times)} s")
        print(f"that is {ratio:.1f} times as long as before the cell went idle: {spread(busy)} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
