"""Checks and times kjit beside the bare Driver API and the peers that are installed."""

import argparse
import importlib
import json
import sys
import time

import output
from report import BUILD, ON_GPU, Bench, Row

# Each section is the function of its name in a module. It takes the Bench and yields rows.
SECTIONS = {
    "latency": "launches",
    "bulk": "launches",
    "clients": "launches",
    "cores": "launches",
    "startup": "service",
    "compiles": "service",
    "disturbance": "service",
    "idle": "service",
    "recovery": "service",
    "shared_memory": "shared_memory",
    "templates": "templates",
    "sweep": "templates",
    "python": "interfaces",
    "interfaces": "interfaces",
    "scale": "scale",
}
ON_REQUEST = {"sweep", "interfaces", "scale"}  # long, and left out of the chart


def run_section(bench: Bench, name: str) -> list[Row]:
    rows: list[Row] = []
    start = time.monotonic()
    with bench.attempt(name):
        for row in getattr(importlib.import_module(SECTIONS[name]), name)(bench):
            rows.append(row)  # one by one, to keep those before a failure
    print(f"\n{name} ({time.monotonic() - start:.1f} s)\n{output.table(rows)}", flush=True)
    return rows


def save(bench: Bench, device: str, results: dict[str, list[Row]]) -> None:
    sections = {name: [output.record(row) for row in rows] for name, rows in results.items()}
    whole = {"device": device, "simulated": not ON_GPU, "failed": bench.failures, **sections}
    (BUILD / "bench.json").write_text(json.dumps(whole, indent=1, ensure_ascii=False) + "\n")
    charted = [row for name in results if name not in ON_REQUEST for row in results[name]]
    title = f"kjit's speed as a multiple of its peers' ({device})"
    (BUILD / "bench.svg").write_text(output.chart(title, charted))


def main() -> int:
    usual = [name for name in SECTIONS if name not in ON_REQUEST]
    parser = argparse.ArgumentParser(description=__doc__)
    choices = f"by default {', '.join(usual)}; also {', '.join(sorted(ON_REQUEST))}"
    parser.add_argument("sections", nargs="*", default=usual, metavar="SECTION", help=choices)
    parser.add_argument("--no-peers", action="store_true", help="time only kjit and the floor")
    arguments = parser.parse_args()
    for name in set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section is called {name}: {choices}")

    bench, results = Bench(peers=not arguments.no_peers), {}
    with bench.attempt("the shared daemon"), bench.stack:
        device = bench.daemon.call("info")["devices"][0]["name"]
        print(device if ON_GPU else "No GPU: results are checked on sim, and times mean nothing.")
        for module in "cupy", "cuda.core", "torch":
            if bench.with_peers and not bench.has_peer(module):
                print(f"{module} is not installed, so that peer is left out.")
        for name in arguments.sections:
            results[name] = run_section(bench, name)
            save(bench, device, results)
        print(f"\nWrote {BUILD / 'bench.json'} and {BUILD / 'bench.svg'}.")
    if bench.failures:
        print("Failed:", "; ".join(bench.failures))
    return bool(bench.failures)


if __name__ == "__main__":
    sys.exit(main())
