"""The time and memory that a long trace takes: `python -m hack.bench_trace [ROWS]`.

The trace is made up, with the columns and spelling of Azure's 2024 traces. The default is the size of one such week.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FORMATS = ("trace.csv", "trace.csv.gz", "trace.parquet", "unsorted.csv")
WEEK = 7 * 86_400 * 10**6


def write(path: Path, rows: int) -> None:
    """In a process of its own, because a child's peak memory starts at its parent's."""
    position = "i" if path.name.startswith("trace") else f"hash(i) % {rows}"
    at = f"make_timestamp((1715299200000000 + {position} * {WEEK // rows} + hash(i) % 1000)::BIGINT)"
    spelled = at if path.suffix == ".parquet" else f"{at}::TEXT || '+00:00'"
    cells = f"{spelled} AS TIMESTAMP, hash(i) % 8000 AS ContextTokens, hash(-i) % 500 AS GeneratedTokens"
    sql = f"SET threads = 1; SET enable_progress_bar = false; COPY (SELECT {cells} FROM range({rows}) t(i)) TO '{path}'"
    subprocess.run([sys.executable, "-c", "import duckdb, sys; duckdb.sql(sys.argv[1])", sql], check=True)


def main() -> None:
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 17_000_000
    print(f"{rows:,} rows      MiB on disk  seconds  CPU seconds  peak MiB  peak req/s")
    for name in FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name), rows)
            command = [sys.executable, "-m", "bulkhead", "size", "inference", "--replica-qps=1", "-ojson", "--trace"]
            began = time.monotonic()
            with subprocess.Popen([*command, path], stdout=subprocess.PIPE) as child:
                qps = json.loads(child.stdout.read())["peakQps"]
                _, _, used = os.wait4(child.pid, 0)
            seconds, cpu = time.monotonic() - began, used.ru_utime + used.ru_stime
            mib = used.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
            print(
                f"{name:<20} {path.stat().st_size >> 20:<12} {seconds:<8.1f} {cpu:<12.1f} {mib:<9} {qps:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
