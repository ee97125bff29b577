"""Time each workload beside its peers, and write the table in docs/performance.md.

python tests/benchmarks/run.py --rscript /path/to/Rscript [--only TEXT] [--write]
"""

import argparse
import re
import subprocess
import tempfile
import time
from pathlib import Path

import choice_workloads
import mixed_workloads
import wide_workloads
import workloads

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "performance.md"
REPEATS = 3
WORKLOADS = [
    workload
    for module in (workloads, mixed_workloads, wide_workloads, choice_workloads)
    for workload in module.WORKLOADS
]


def best_time(function, calls=1):
    """Return the least time of one call, and the last result."""
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        for _ in range(calls):
            result = function()
        times.append((time.perf_counter() - start) / calls)
    return min(times), result


def time_ours(workload, data):
    def with_errors():
        fit = workload.ours(given)
        return fit.llf, fit.bse

    given = workload.prepare(data)
    seconds, (llf, _) = best_time(with_errors, workload.calls)
    return seconds, llf


def time_peers(workload, data, rscript):
    """Yield each peer's time, name and log-likelihood."""
    for name, peer in workload.python_peers.items():
        seconds, llf = best_time(lambda peer=peer: peer(data))
        yield seconds, name, llf()
    with tempfile.TemporaryDirectory() as folder:
        for name, call in workload.r_peers.items():
            data.to_csv(path := Path(folder) / "data.csv", index=False)
            command = [
                rscript,
                HERE / "peer.R",
                path,
                name.split(":")[0],
                call,
                workload.calls,
                REPEATS,
            ]
            output = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True)
            seconds, llf = map(float, output.stdout.split()[-2:])
            yield seconds, name, llf


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def publish(name, lines, page=PAGE):
    """Replace the table that stands between a pair of comments on the page."""
    pattern = rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)"
    page.write_text(
        re.sub(pattern, lambda m: "\n".join([m[1], *lines, "", m[2]]), page.read_text())
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--only", default="", help="run the workloads whose names hold this")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    if arguments.write and arguments.only:
        parser.error("--write needs every workload")
    lines = [
        "| workload | catglm | fastest peer | its time | ratio | llf difference |",
        "|---|--:|---|--:|--:|--:|",
    ]
    print(*lines, sep="\n")
    for workload in (w for w in WORKLOADS if arguments.only in w.name):
        data = workload.data()
        seconds, llf = time_ours(workload, data)
        peer_seconds, peer, peer_llf = min(time_peers(workload, data, arguments.rscript))
        if abs(llf - peer_llf) > workload.llf_tolerance * abs(llf):
            raise SystemExit(f"{workload.name}: our llf is {llf}, but {peer} has {peer_llf}")
        cells = [
            workload.name,
            duration(seconds),
            peer,
            duration(peer_seconds),
            f"{peer_seconds / seconds:.1f}x",
            f"{llf - peer_llf:.0e}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    if arguments.write:
        publish("peers", lines)


if __name__ == "__main__":
    main()
