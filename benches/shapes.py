#!/usr/bin/env python3
"""Measures likes and feeds on shapes of data that nothing was tuned to, beside Valkey's sets.

It needs Linux and two idle cores, and about five minutes.
"""

from __future__ import annotations

import argparse

from servers import Server, build, show

# The flags of `plaudit bench like`, and by how much fewer requests they need.
SHAPES = {
    "--ids uuids": 1,
    "--ids uris": 1,
    "--user-skew 0 --target-skew 0": 1,
    "--user-skew 1.2 --target-skew 1.4": 1,
    "--times year": 1,
    "--times shuffled": 1,
    "--unlikes 0.3": 1,
    "--users 20 --targets 20 --unlikes 0.5": 1,
    "--users 4 --user-skew 0 --target-skew 0": 1,
    "--connections 1000 --depth 16": 1,
    "--connections 1000 --depth 1": 16,
    "--connections 1 --depth 1": 500,
    "--reads 0.95 --depth 16": 16,
    "--reads 0.95 --connections 50 --depth 1": 32,
    "--reads 0.5 --depth 16": 16,
}


def rate(server: Server, shape: str, likes: int, flags: str = "") -> float:
    """Reads get something to read first."""
    if "--reads" in shape:
        server.bench(f"like --seed 9 --requests {likes // 2}")
    return server.bench(f"like {shape} --requests {likes // SHAPES[shape]} {flags}")["per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--likes", type=int, default=4_000_000)
    parser.add_argument("--only", default="", help="the shapes that contain this")
    options = parser.parse_args()
    build()
    print(
        "| `plaudit bench like` | RESP | Bundled client | Valkey sets | Ratio | Memory | Valkey's |"
    )
    print("|---|---|---|---|---|---|---|")
    for shape in filter(lambda shape: options.only in shape, SHAPES):
        rates, sizes = [], []
        for name, layout, flags in [
            ("plaudit", "plaudit", ""),
            ("plaudit", "plaudit", "--protocol binary"),
            ("valkey", "sets", ""),
        ]:
            with Server(name, layout) as server:
                rates.append(rate(server, shape, options.likes, flags))
                sizes.append(show(server.resident_bytes() / 1e6, "MB"))
        cells = [f"`{shape}`", *(show(each, "/s") for each in rates), f"{rates[0] / rates[2]:.1f}x"]
        print("| " + " | ".join([*cells, sizes[0], sizes[2]]) + " |", flush=True)


if __name__ == "__main__":
    main()
