"""Measures the gateway against scripted engines, and prints Markdown tables. Run it on quiet cores.

compare    CPU on ten workloads, beside other front ends if they are installed
stack      CPU and first token of the gateway with vLLM's Rust front end, beside `vllm serve`; needs the peers
baseline   the CPU workloads and the first token, beside another version of the gateway; needs --baseline
width      CPU of each feature at a usual size and at ten times that
footprint  memory, start-up, time added to the first token, and stalls
large      the largest legal requests: how long they hold other streams up, and their memory
store      background streams, a slow or locked store, resent histories, large items and the largest batch
"""

import argparse
import fnmatch
import json
import resource
import shlex
import sys
from pathlib import Path

import uvloop

from benchmarks import baseline, chart, compare, footprint, large, report, stack, store, width
from benchmarks.peers import front_ends
from benchmarks.rig.runs import Options
from harness.gateway import COMMAND

GROUPS = {
    "compare": compare,
    "stack": stack,
    "baseline": baseline,
    "width": width,
    "footprint": footprint,
    "large": large,
    "store": store,
}


def parse(argv):
    names = "\n\n".join(f"{name}: {' '.join(group.WORKLOADS)}" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog=names, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="a group, a workload or a pattern; by default all")
    parser.add_argument("--quick", action="store_true", help="one small run of each, to see that it works")
    parser.add_argument("--peers", type=Path, metavar="DIR", help="where benchmarks/peers/install put the peers")
    parser.add_argument("--command", type=_command, default=[COMMAND], metavar="CMD", help="runs the gateway")
    parser.add_argument("--baseline", type=_command, metavar="CMD", help="runs the version to compare with")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results", metavar="DIR")
    arguments = parser.parse_intermixed_args(argv)
    for pattern in arguments.names:
        if not any(chosen(name, [pattern]) for name in GROUPS):
            parser.error(f"no group or workload is named {pattern}")
    if arguments.peers and not front_ends.installed(arguments.peers):
        parser.error(f"{arguments.peers} holds no peers")
    return arguments


def _command(text):
    """The gateway runs in a folder of its own."""
    program, *flags = shlex.split(text)
    return [str(Path(program).absolute()) if "/" in program else program, *flags]


def chosen(group, patterns):
    names = GROUPS[group].WORKLOADS
    if not patterns or group in patterns:
        return list(names)
    return [name for name in names if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)]


def main(argv=None):
    arguments = parse(argv)
    peers = arguments.peers and arguments.peers.absolute()
    options = Options(arguments.command, arguments.quick, peers, arguments.baseline)
    # A thousand streams take two thousand sockets.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    arguments.out.mkdir(parents=True, exist_ok=True)
    about, results = {"machine": report.machine(), "quick": options.quick}, {}
    print(f"{about['machine']}.{' A quick run: the figures are not to be quoted.' * options.quick}")
    for name, group in GROUPS.items():
        if names := chosen(name, arguments.names):
            results[name] = uvloop.run(group.run(names, options))
            print(f"\n## {name}\n\n{group.markdown(results[name])}", flush=True)
            (arguments.out / f"{name}.json").write_text(json.dumps({**about, "rows": results[name]}, indent=1))
    if ratios := compare.ratios(results.get("compare", [])):
        (arguments.out / "compare.svg").write_text(chart.svg(ratios))
    print(f"The results are in {arguments.out}.", file=sys.stderr)
    ours = [row for rows in results.values() for row in rows if row.get("front_end", "gateway") == "gateway"]
    return int(any("failed" in row for row in ours))


if __name__ == "__main__":
    sys.exit(main())
