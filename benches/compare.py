#!/usr/bin/env python3
"""Measures Plaudit beside Redis and Valkey, and prints each figure against its budget.

It builds Plaudit and installs the peers. It needs Linux and two idle cores, and with its
defaults about fifteen minutes. It exits with 1 if a budget is missed.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from servers import PEERS, Server, build, finish_bench, show

Figures = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    unit: str
    # Rates and times must be this many times better than the best peer; the rest, at most this.
    budget: float
    # The layouts of the peers that can do the same work, if not all can.
    layouts: tuple[str, ...] = ("sets", "lists")


ROWS = [
    Row("like", "`LIKE` (16 x 128)", "/s", 4),
    Row("viral", "`LIKE`, one target (16 x 128)", "/s", 4),
    Row("like1", "`LIKE` (50 x 1)", "/s", 2),
    Row("like1_p99", "The same, p99", "us", 1),
    Row("feed", "`FEED` of 20 (16 x 16)", "/s", 5),
    Row("feed1", "`FEED` of 20 (50 x 1)", "/s", 2),
    Row("page", "`USERLIKES`, first page (16 x 16)", "/s", 2),
    Row("bump", "`BUMP` (16 x 128)", "/s", 3),
    Row("view", "`VIEW` (16 x 128)", "/s", 4),
    Row("tasks", "`LIKE`, 1,000 tasks on one client", "/s", 4),
    Row("memory", "Memory a like, 1 shard", "B", 20, ("lists",)),
    Row("memory8", "The same, 8 shards", "B", 20),
    Row("memory_year", "The same, times over a year", "B", 24),
    Row("memory_uuid", "The same, UUID ids", "B", 26),
    Row("memory_counter", "Memory a counter", "B", 20),
    Row("log", "Log written a like", "B", 24),
    Row("replay", "Restart from the log alone", "s", 5),
    Row("load", "Restart from a snapshot", "s", 3, ("lists",)),
    Row("snapshot_memory", "Snapshot at half load: memory", "x", 1.1),
    Row("snapshot_p999", "Snapshot at half load: p99.9", "x", 2),
    Row("tenfold_memory", "Ten times the data: bytes a like", "x", 1.15),
    Row("tenfold_time", "Ten times the data: time a like", "x", 1 / 0.7),
]


def social(server: Server, likes: int, flags: str = "") -> Figures:
    """Loads the social data set, which the server then keeps."""
    yield "like", server.bench(f"like --requests {likes} {flags}")["per_second"]
    yield "log", server.log_bytes() / likes
    yield "resident", server.resident_bytes()


def reads(server: Server, likes: int, flags: str = "") -> Figures:
    # About two seconds each. A feed costs the layouts without lists 40 commands.
    pages = likes // {"plaudit": 10, "lists": 50}.get(server.layout, 200)
    yield "feed", server.bench(f"feed --depth 16 --seed 2 --requests {pages} {flags}")["per_second"]
    single = f"feed --connections 50 --depth 1 --seed 3 --requests {min(pages, likes // 40)}"
    yield "feed1", server.bench(f"{single} {flags}")["per_second"]
    if server.layout in ("plaudit", "lists"):
        page = f"userlikes --depth 16 --requests {likes // 20} {flags}"
        yield "page", server.bench(page)["per_second"]


def writes(name: str, layout: str, likes: int, flags: str = "") -> Figures:
    """The social data set and all other writes, each kind on a fresh server."""
    with Server(name, layout) as server:
        yield from social(server, likes, flags)
        if name == "plaudit":
            yield "stored", server.likes()
        yield from reads(server, likes, flags)
        if not flags:
            yield "replay", server.restart()
        single = f"like --connections 50 --depth 1 --seed 4 --requests {likes // 50} {flags}"
        result = server.bench(single)
        yield "like1", result["per_second"]
        yield "like1_p99", result["p99_us"]
        if name == "plaudit" and not flags:
            server.snapshot()
            yield "load", server.restart()
    for work, requests in [("viral", likes // 5), ("bump", likes // 3), ("view", likes // 10)]:
        with Server(name, layout) as server:
            yield work, server.bench(f"{work} --requests {requests} {flags}")["per_second"]
    if not flags:
        with Server(name, layout) as server:
            yield "tasks", server.tasks(likes // 10)


def with_lists(server: Server, likes: int, is_loaded: bool) -> Figures:
    """This layout takes minutes to load and is the slowest to write, so it is loaded once."""
    if not is_loaded:
        yield from social(server, likes)
        server.snapshot()
    yield "load", server.restart()
    yield from reads(server, likes)


def load(likes: int, shape: str = "", *flags: str) -> tuple[float, float]:
    """Bytes a like and likes a second of a fresh Plaudit."""
    with Server("plaudit", "plaudit", *flags) as server:
        rate = server.bench(f"like --requests {likes} {shape}")["per_second"]
        return server.resident_bytes() / server.likes(), rate


def under_snapshot(likes: int) -> Figures:
    """Half the peak write load for two seconds, without and with snapshots running throughout."""
    peaks, tails = [], []
    for snapshots in (False, True):
        with Server("plaudit") as server:
            rate = int(server.bench(f"like --requests {likes}")["per_second"] / 2)
            bench = server.begin_bench(f"like --seed 2 --rate {rate} --requests {2 * rate}")
            while bench.poll() is None:
                server.snapshot() if snapshots else time.sleep(0.01)
            tails.append(finish_bench(bench)["p999_us"])
            peaks.append(server.peak_bytes())
    yield "snapshot_memory", peaks[1] / peaks[0]
    yield "snapshot_p999", tails[1] / tails[0]


def shapes(likes: int, tenfold: bool) -> Figures:
    yield "memory8", load(likes, "", "--shards", "8")[0]
    yield "memory_year", load(likes, "--times year")[0]
    yield "memory_uuid", load(likes, "--ids uuids")[0]
    with Server("plaudit") as server:
        server.bench(f"counters --requests {likes}")
        yield "memory_counter", server.resident_bytes() / likes
    yield from under_snapshot(likes)
    if tenfold:
        memory, rate = load(likes)
        more_memory, more_rate = load(10 * likes, "--users 2000000 --targets 10000000")
        yield "tenfold_memory", more_memory / memory
        yield "tenfold_time", rate / more_rate


def report(row: Row, medians: dict[str, float]) -> bool:
    """Prints the row, and says whether it is within budget."""
    ours, binary = medians.pop("plaudit"), medians.pop("binary", None)
    peers = {name: value for name, value in medians.items() if name.split()[1] in row.layouts}
    best = (max if row.unit == "/s" else min)(peers, key=peers.__getitem__, default=None)
    ratio = None if best is None else (ours / peers[best]) ** (1 if row.unit == "/s" else -1)
    if row.unit in ("B", "x"):
        budget, met = f"at most {show(row.budget, row.unit)}", ours <= row.budget
    else:
        budget, met = f"{row.budget}x", ratio is None or ratio >= row.budget
    cells = [
        row.title,
        show(ours, row.unit),
        show(binary, row.unit) if binary and row.unit in ("/s", "us") else "",
        f"{show(peers[best], row.unit)}, {best}" if best else "",
        f"{ratio:.1f}x" if ratio else "",
        budget + ("" if met else ", **missed**"),
    ]
    print("| " + " | ".join(cells) + " |")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="figures are medians of this many")
    parser.add_argument("--likes", type=int, default=10_000_000)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--skip", nargs="+", choices=["lists", "shapes", "tenfold"], default=[])
    options = parser.parse_args()
    build()

    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    likes, listed = options.likes, [] if "lists" in options.skip else options.peers
    with ExitStack() as kept:
        lists = {peer: kept.enter_context(Server(peer, "lists")) for peer in listed}
        for run in range(options.runs):
            work = [(f"{peer} lists", with_lists(lists[peer], likes, run > 0)) for peer in lists]
            work.append(("plaudit", writes("plaudit", "plaudit", likes)))
            work += [(f"{peer} sets", writes(peer, "sets", likes)) for peer in options.peers]
            work.append(("binary", writes("plaudit", "plaudit", likes, "--protocol binary")))
            if "shapes" not in options.skip:
                work.append(("plaudit", shapes(likes, "tenfold" not in options.skip and run == 0)))
            for name, figures in work:
                for key, value in figures:
                    print(f"run {run + 1}: {name}: {key} {value:.2f}", file=sys.stderr)
                    samples[key][name].append(value)
    # Some of the likes sent are repeats, the same ones for every server.
    for name, resident in samples["resident"].items():
        samples["memory"][name] = [value / samples["stored"]["plaudit"][0] for value in resident]

    print("| Work (connections x depth) | RESP | Bundled client | Best peer | Ratio | Budget |")
    print("|---|---|---|---|---|---|")
    medians = {
        key: {name: statistics.median(values) for name, values in by_name.items()}
        for key, by_name in samples.items()
    }
    verdicts = [report(row, medians[row.key]) for row in ROWS if row.key in medians]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
