"""`import` of a plant's CSV of about 400 MB beside Arrow's own reader, and `inspect` as a log with context grows."""

import sys

import numpy as np
import pyarrow as pa
from common import MBRL, WORK, print_header, print_row, timed
from pyarrow import csv

ROWS = 7_000_000
COLUMNS = ("--time", "time", "--observation", "T1,T2", "--context", "outside", "--setpoint", "target", "--action", "Q")


def write_log(path, rows):
    random, steps = np.random.default_rng(0), np.arange(rows)
    columns = {"time": np.datetime64("2024-01-01") + steps.astype("timedelta64[s]")}
    for number, name in enumerate(("T1", "T2", "target", "outside", "Q")):
        columns[name] = (50 + 10 * np.sin(steps / (300 + 70 * number)) + random.normal(size=rows)).round(3)
    csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))


def main():
    log, dataset = WORK / "plant.csv", WORK / "plant.h5"
    print_header("Rows", "File, MB", "read_csv, s", "import, s", "Its peak, MB", "inspect, s")
    for rows in (ROWS // 35, ROWS // 3, ROWS):
        timed(sys.executable, __file__, log, rows)  # apart, since a child inherits its parent's peak
        arrow = timed(sys.executable, "-c", f"import pyarrow.csv; pyarrow.csv.read_csv({str(log)!r})")
        ours = timed(MBRL, "import", log, *COLUMNS, "--reward", "-abs(T1 - target)", "--out", dataset, "--force")
        seconds = (f"{run.seconds:.1f}" for run in (arrow, ours))
        inspection = f"{timed(MBRL, 'inspect', dataset).seconds:.1f}"
        print_row(f"{rows:,}", round(log.stat().st_size / 1e6), *seconds, round(ours.peak_mb), inspection)


if __name__ == "__main__":
    write_log(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
