"""Measures Weft beside its baselines. docs/performance.md gives the method."""

import argparse
import functools
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import TypeVar

import measure
import plot
import rails
import rows
import table
from pair import Failure, Host, P, Pair, Pairs
from rows import Json, Row, Side

ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
GROUPS = {"host": rows.HOST_SUITES, "rdma": rows.RDMA_SUITES, "rails": rows.RAIL_SUITES}
SUITES = rows.HOST_SUITES + rows.PYTHON_SUITES + rows.RDMA_SUITES + rows.RAIL_SUITES
# Marks a line of a guest's output that is for this program.
EVENT = "event "

T = TypeVar("T")
Report = Callable[[Json], None]
Methods = Mapping[str, Callable[[Row, list[P], measure.Plan], Json]]


def checked(parse: Callable[[str], T], accept: Callable[[T], bool], expected: str) -> Callable[[str], T]:
    """An argparse type that says what it expected."""

    def convert(text: str) -> T:
        try:
            if accept(value := parse(text)):
                return value
        except (ValueError, re.error):
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return convert


def parse_flags() -> argparse.Namespace:
    cpus = sorted(os.sched_getaffinity(0))
    suites = checked(
        lambda text: [suite for name in text.split(",") for suite in GROUPS.get(name, [name])],
        lambda names: set(names) <= set(SUITES),
        "some of " + ", ".join([*SUITES, *GROUPS]),
    )
    pattern = checked(lambda text: re.compile(text, re.IGNORECASE), bool, "a regular expression")
    two_cpus = checked(
        lambda text: [int(cpu) for cpu in text.split(",")],
        lambda chosen: len(chosen) == 2 and set(chosen) <= set(cpus),
        "two CPUs that this process may use, such as 0,1",
    )

    def number(parse: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
        return checked(parse, lambda value: low <= value <= high, f"a number from {low} to {high}")

    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--suite", type=suites, help=f"a list of: {', '.join(SUITES)}; or {', '.join(GROUPS)} (default: all)")
    add("--rails", dest="suite", action="store_const", const=rows.RAIL_SUITES, help="short for --suite=rails")
    add("--filter", type=pattern, default="", metavar="REGEX", help="only the rows whose names match")
    add("--side", type=pattern, default="", metavar="REGEX", help="only the sides whose names match, such as weft")
    add("--seconds", type=number(float, 0.001, 3600), help="for each side of a row (default: 1; RDMA: 2; rails: 9)")
    add("--rounds", type=number(int, 1, 1000), help="that share those seconds (default: 25; RDMA: 41; rails: 3)")
    add("--json", action="store_true", help="print the rows as JSON")
    add("--list", action="store_true", help="name the rows, and run nothing")
    add("--ucx", metavar="VERSION", help="use this UCX from conda-forge, such as 1.22")
    add("--libfabric", metavar="VERSION", help="use this libfabric from conda-forge, such as 2.6")
    add("--poll", action="store_true", help="have Weft spin on Progress in place of Op::Wait")
    add("--cpus", type=two_cpus, default=(cpus * 2)[:2], metavar="A,B", help="of the initiator and the target")
    add("--endpoints", type=number(int, 2, 100000), help="in the scale rows (default: 1000; on RDMA, 256)")
    add("--bulk", type=number(int, 1, 65536), default=1024, metavar="MIB", help="of the largest transfers")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--sweep", action="store_true", help="put, get and stream at each size (default: on the host)")
    mode.add_argument("--instructions", action="store_true", help="count instructions on RDMA, with callgrind")
    add("--plot", metavar="FILE", help="with --sweep, draw it as an SVG")
    add("--profiles", metavar="DIRECTORY", help="with --instructions, keep callgrind's files there")
    add(
        "--wrap",
        type=checked(shlex.split, bool, "a command"),
        default=[],
        metavar="COMMAND",
        help="run each peer under this; {role} and {program} are filled in",
    )
    add("--programs", required=True, help=argparse.SUPPRESS)
    # Set for the copy of this program that runs beside the RDMA device.
    add("--on-rdma", metavar="WHERE", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.plot and not flags.sweep:
        parser.error("--plot needs --sweep")
    if flags.profiles and not flags.instructions:
        parser.error("--profiles needs --instructions")
    if flags.profiles and os.path.relpath(flags.profiles).startswith(os.pardir):
        parser.error("--profiles must be under the current directory, where alone the guest can write")
    if flags.wrap and flags.instructions:
        parser.error("--instructions runs the peers under callgrind, so it takes no --wrap")
    if not select_rows(flags):
        parser.error("no row matches; --list names the rows")
    return flags


def sides_of(row: Row, flags: argparse.Namespace) -> list[Side]:
    return [side for side in (row.weft, *row.baselines) if flags.side.search(side.name)]


def polling(row: Row) -> Row:
    def poll(side: Side) -> Side:
        variant = {"": "poll", "ucx": "ucx-poll"}.get(side.variant, side.variant)
        return side._replace(variant=variant) if side.program == "weft_peer" else side

    return row._replace(weft=poll(row.weft), baselines={poll(side): goal for side, goal in row.baselines.items()})


def select_rows(flags: argparse.Namespace) -> list[Row]:
    usual: tuple[str, ...] = SUITES
    if flags.sweep:
        usual = rows.HOST_SUITES
    elif os.environ.get("WEFT_RDMA_ADDRESS") and flags.on_rdma != rails.WHERE:
        # A host with a device may be unable to run guests.
        usual = rows.HOST_SUITES + rows.PYTHON_SUITES + rows.RDMA_SUITES
    suites = [suite for suite in SUITES if suite in (flags.suite or usual)]
    if flags.instructions:
        found = [row for row in rows.instructions() if row.suite in suites]
    elif flags.sweep:
        found = [row for suite in suites for row in rows.sweep(suite)]
    else:
        found = [row for suite in suites for row in rows.standard(suite, flags.endpoints, flags.bulk * rows.MIB)]
    found = [row for row in found if flags.filter.search(row.name) and sides_of(row, flags)]
    return [polling(row) for row in found] if flags.poll else found


def measure_row(row: Row, pairs: Pairs[P], methods: Methods[P], plan: measure.Plan, flags: argparse.Namespace) -> Json:
    plan.progress("connecting")
    running = [pairs.get(side) for side in sides_of(row, flags)]
    versions = {facts["ucx"] for pair in running for facts in pair.facts if "ucx" in facts}
    if len(versions) > 1 or not all(f"{version}.".startswith(f"{flags.ucx}.") for version in versions if flags.ucx):
        raise Failure(f"the sides loaded UCX {' and '.join(sorted(versions))}")
    result = {"ucx": min(versions, default=None), "link": running[0].facts[0].get("link")}
    return result | methods[row.method](row, running, plan)


def python_with_weft() -> list[str]:
    """Builds the package, and returns the command of an interpreter that has it."""
    built = subprocess.run([f"{ROOT}/tools/dev/python.sh", "--command"], stdout=subprocess.PIPE, text=True)
    return built.stdout.splitlines() if built.returncode == 0 else sys.exit(built.returncode)


def run_here(
    selected: list[Row], kind: type[P], methods: Methods[P], flags: argparse.Namespace, report: Report
) -> None:
    """Measures rows on this machine. `report` takes {"progress": text} and {"row": row}."""
    seconds, rounds = {None: (1.0, 25), rails.WHERE: (9.0, 3)}.get(flags.on_rdma, (2.0, 41))
    seconds, rounds = flags.seconds or seconds, flags.rounds or rounds

    def wrap(side: Side, role: str) -> list[str]:
        return [word.replace("{role}", role).replace("{program}", side.program) for word in flags.wrap]

    def progress(label: str, text: str) -> None:
        report({"progress": f"{label}: {text}"})

    with tempfile.TemporaryDirectory(prefix="weft-bench.") as scratch:
        host = Host(flags.programs, flags.cpus, wrapper=measure.callgrind(scratch) if flags.instructions else wrap)
        host = host._replace(timeout=(240 if flags.instructions else 60) + 10 * seconds / rounds)
        if flags.on_rdma:
            host = host._replace(address=os.environ["WEFT_RDMA_ADDRESS"], interface=os.environ["WEFT_RDMA_INTERFACE"])
            # RxM's default asks for a longer completion queue than Soft-RoCE has.
            os.environ.setdefault("FI_UNIVERSE_SIZE", "16")
        if any(row.suite in rows.PYTHON_SUITES for row in selected):
            host = host._replace(python=python_with_weft())
        pairs = Pairs(host, kind)
        try:
            for index, row in enumerate(selected):
                label = f"[{index + 1}/{len(selected)}] {row.suite}, {row.name}"
                plan = measure.Plan(
                    seconds, rounds, functools.partial(progress, label), scratch, flags.profiles or scratch
                )
                result: Json = {"suite": row.suite, "name": row.name, "where": flags.on_rdma or "loopback"}
                result["work"] = row.work and row.work._asdict()
                try:
                    result |= measure_row(row, pairs, methods, plan, flags)
                except Failure as failure:
                    result["error"] = str(failure)
                    pairs.close(patience=0)
                report({"row": result})
                pairs.close(keep={side for later in selected[index + 1 :] for side in sides_of(later, flags)})
        finally:
            pairs.close(patience=0)


def this_program(where: str) -> list[str]:
    return [sys.executable, "-B", os.path.abspath(__file__), *sys.argv[1:], f"--on-rdma={where}"]


def follow(where: str, command: list[str], report: Report) -> bool:
    """Runs a command that leads to a copy of this program. Returns whether it got to its end."""
    report({"progress": f"starting on the {where}"})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as process:
        assert process.stdout
        try:
            for line in process.stdout:
                # Two guests' output comes as one stream, with standard error in it.
                if (own := line.removeprefix("client: ")).startswith(EVENT):
                    report(json.loads(own.removeprefix(EVENT)))
                else:
                    print(table.printable(line.rstrip("\n")), file=sys.stderr)
        except BaseException:
            process.terminate()
            raise
    return process.returncode == 0


def run_on_rdma(report: Report) -> bool:
    if os.environ.get("WEFT_RDMA_ADDRESS"):
        where = "RDMA device"
        return follow(where, [f"{ROOT}/testing/guest/with_rdma.sh", "no-image", *this_program(where)], report)
    where = "Soft-RoCE guest"
    return follow(where, [f"{ROOT}/tools/dev/guest.sh", *this_program(where), "--cpus=0,1"], report)


def run_on_rails(flags: argparse.Namespace, report: Report) -> bool:
    options = rails.guest_options(flags.programs, [*this_program(rails.WHERE), "--cpus=0,1"])
    return follow(rails.WHERE, [f"{ROOT}/tools/dev/guest.sh", *options], report)


def print_event(event: Json) -> None:
    print(EVENT + json.dumps(event), flush=True)


def processor() -> str:
    with open("/proc/cpuinfo", encoding="utf-8") as lines:
        names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else os.uname().machine


class Output:
    """Collects the rows, and shows them and the progress as they come."""

    def __init__(self, as_json: bool) -> None:
        self.rows: list[Json] = []
        self._table = None if as_json else table.Table()

    def report(self, event: Json) -> None:
        if sys.stderr.isatty():
            width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
            print(f"\r\x1b[K{event.get('progress', '')[:width]}", end="", file=sys.stderr, flush=True)
        if "row" in event:
            self.rows.append(event["row"])
            if self._table:
                self._table.add(event["row"])


def main() -> int:
    flags = parse_flags()
    selected = select_rows(flags)
    on_host = [row for row in selected if row.suite in rows.HOST_SUITES + rows.PYTHON_SUITES]
    on_rdma = [row for row in selected if row.suite in rows.RDMA_SUITES]
    on_rails = [row for row in selected if row.suite in rows.RAIL_SUITES]
    if flags.list:
        print("\n".join(f"{row.suite:<12}{row.name}" for row in selected))
        return 0
    if flags.on_rdma == rails.WHERE:
        run_here(on_rails, rails.RailPair, rails.METHODS, flags, print_event)
        return 0
    if flags.on_rdma:
        run_here(on_rdma, Pair, measure.METHODS, flags, print_event)
        return 0

    if flags.profiles:
        os.makedirs(flags.profiles, exist_ok=True)
    machine: Json = {"cpu": processor(), "cpus": flags.cpus, "kernel": os.uname().release}
    if not flags.json:
        print(f"{machine['cpu']}, CPUs {flags.cpus[0]} and {flags.cpus[1]}, Linux {machine['kernel']}")
    output = Output(flags.json)
    run_here(on_host, Pair, measure.METHODS, flags, output.report)
    complete = not on_rdma or run_on_rdma(output.report)
    complete &= not on_rails or run_on_rails(flags, output.report)
    output.report({})
    if flags.json:
        print(json.dumps({"machine": machine, "complete": complete, "rows": output.rows}, indent=1))
    else:
        print(f"\n{table.summary(output.rows)}")
    if flags.plot:
        with open(flags.plot, "w", encoding="utf-8") as file:
            file.write(plot.svg(output.rows))
    if not complete:
        print("bench: the RDMA suites did not run to their end", file=sys.stderr)
    return 0 if complete and not any("error" in row for row in output.rows) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        sys.exit(f"bench: {error}")
