"""The ways to measure a row. Each returns the row's part of the JSON.

A result has `sides`, with each one's own figures, and `checks`, each of which
sets a value against a target.
"""

import contextlib
import math
import os
import re
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from pair import Failure, Pair, Wrapper
from rows import Json, Row, Side, Work

MAX_SAMPLES = 20000
# A page boundary, an odd address, where malloc puts large blocks, and just short of a page.
SKEWS = (0, 1, 16, 4064)


class Plan(NamedTuple):
    seconds: float  # Of timed work, for each side of a row.
    rounds: int
    progress: Callable[[str], None]  # Takes a few words on what is running.
    scratch: str  # The directory that callgrind writes to.
    profiles: str  # Where to put those of its files that were counted.


def quantile(values: list[float], fraction: float) -> float:
    """Interpolates between the two nearest values."""
    ordered = sorted(values)
    position = fraction * (len(ordered) - 1)
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)


def median(values: list[float]) -> float:
    return quantile(values, 0.5)


def seconds_in(text: str, repeat: int = 1) -> list[float]:
    return [int(nanoseconds) * 1e-9 / repeat for nanoseconds in text.split()]


def ratio_check(baseline: str, ratios: list[float], target: float | None) -> Json:
    ratio = median(ratios)
    return {
        "baseline": baseline,
        "ratio": ratio,
        "ratio_min": min(ratios),
        "ratio_max": max(ratios),
        "target": target,
        "met": None if target is None else ratio >= target,
    }


def _excess_check(amounts: Mapping[str, float], row: Row, unit: str) -> Json:
    """Weft's amount beyond its baseline's, where it has one."""
    assert row.target is not None
    weft, *others = amounts.values()
    excess = weft - sum(others)
    baseline = next((side.name for side in row.baselines), None)
    return {"baseline": baseline, "excess": excess, "unit": unit, "target": row.target, "met": excess <= row.target}


def figures(times: list[float]) -> dict[str, float]:
    return {"median_us": median(times) * 1e6, "p99_us": quantile(times, 0.99) * 1e6}


def _calibrate(pair: Pair, work: Work, seconds: float) -> tuple[int, int]:
    """Warms a side up, and returns the samples and repeats that fill a round."""
    iterations = 1
    pair.run(work, 1)  # Pays for page faults and lazy set-up.
    while True:
        each = seconds_in(pair.run(work, 1, iterations)["samples_ns"], iterations)[0]
        if each * iterations >= seconds / 4:
            break
        iterations = min(iterations * 32, math.ceil(seconds / 2 / each))
    shortest = max(pair.side.sample_seconds, seconds / MAX_SAMPLES)
    repeat = math.ceil(min(shortest, seconds) / each)
    return max(1, round(seconds / (each * repeat))), repeat


def speed(row: Row, pairs: list[Pair], plan: Plan) -> Json:
    assert row.work
    shapes = {}
    for pair in pairs:
        plan.progress(f"warming up {pair.side.name}")
        shapes[pair] = _calibrate(pair, row.work, plan.seconds / plan.rounds)
    rounds: dict[Pair, list[list[float]]] = {pair: [] for pair in pairs}
    for number in range(plan.rounds):
        plan.progress(f"round {number + 1} of {plan.rounds}")
        # The order turns round each time, so that drift favours no side.
        for pair in pairs[:: -1 if number % 2 else 1]:
            samples, repeat = shapes[pair]
            rounds[pair].append(seconds_in(pair.run(row.work, samples, repeat)["samples_ns"], repeat))

    sides, medians = {}, {}
    for pair in pairs:
        times = [time for times in rounds[pair] for time in times]
        medians[pair.side] = [median(times) for times in rounds[pair]]
        own = sides[pair.side.name] = figures(times)
        own["bytes_per_second"] = row.work.size * row.work.count / own["median_us"] * 1e6
        own.update(samples=len(times), iterations_per_sample=shapes[pair][1])
    checks = [
        ratio_check(side.name, [theirs / ours for ours, theirs in zip(medians[row.weft], medians[side])], target)
        for side, target in row.baselines.items()
        if row.weft in medians and side in medians
    ]
    return {"sides": sides, "checks": checks}


def contended(row: Row, pairs: list[Pair], plan: Plan) -> Json:
    """`speed`, with two more processes spinning on each of the CPUs."""
    with contextlib.ExitStack() as stack:
        for cpu in [*pairs[0].cpus] * 2:
            # It ends by itself if this process is killed.
            spinner = subprocess.Popen(["sh", "-c", "while kill -0 $PPID; do :; done"], stderr=subprocess.DEVNULL)
            stack.callback(spinner.wait)
            stack.callback(spinner.kill)
            os.sched_setaffinity(spinner.pid, {cpu})
        result = speed(row, pairs, plan)
    return result


def alignment(row: Row, pairs: list[Pair], plan: Plan) -> Json:
    """The speed at the worst of several offsets of the initiator's memory, over that at the best."""
    assert row.work
    (pair,) = pairs
    samples, repeat = _calibrate(pair, row.work, plan.seconds / plan.rounds / 2)
    medians: dict[int, list[float]] = {skew: [] for skew in SKEWS}
    for number in range(plan.rounds):
        plan.progress(f"round {number + 1} of {plan.rounds}")
        for skew in SKEWS[:: -1 if number % 2 else 1]:
            answer = pair.run(row.work._replace(skew=skew), samples, repeat)
            medians[skew].append(median(seconds_in(answer["samples_ns"], repeat)))
    best, *_, worst = sorted(medians.values(), key=median)
    return _against("its best", worst, best, row)


def posting(row: Row, pairs: list[Pair], plan: Plan) -> Json:
    """The time to build and post a batch, over that to post the same as pages."""
    assert row.work
    (pair,) = pairs
    pages, batches = [], []
    for number in range(min(plan.rounds, 9) + 1):
        plan.progress(f"round {number}")
        pages += seconds_in(pair.run(row.work, 1)["call_ns"])
        batches += seconds_in(pair.run(row.work._replace(kind="post-batch"), 1)["call_ns"])
    # The first round pays for page faults.
    return _against("a batch", pages[1:], batches[1:], row)


def _against(baseline: str, ours: list[float], theirs: list[float], row: Row) -> Json:
    """For a baseline that Weft's own processes have run, round by round."""
    return {
        "sides": {"weft": figures(ours), baseline: figures(theirs)},
        "checks": [ratio_check(baseline, [other / own for own, other in zip(ours, theirs)], row.target)],
    }


def overtaking(row: Row, pairs: list[Pair], plan: Plan) -> Json:
    """The time of a large transfer over the p99 of small operations beside it."""
    assert row.work
    (pair,) = pairs
    count = min(plan.rounds, 3)
    transfers, waits = [], []
    for number in range(count):
        plan.progress(f"round {number + 1} of {count}")
        answer = pair.run(row.work, 1)
        transfers += seconds_in(answer["samples_ns"])
        waits.append(seconds_in(answer["waits_ns"]))
    ratios = [transfer / quantile(times, 0.99) for transfer, times in zip(transfers, waits)]
    return {
        "sides": {"weft": figures([time for times in waits for time in times]), "the transfer": figures(transfers)},
        "checks": [ratio_check("the transfer", ratios, row.target)],
    }


def memory(row: Row, pairs: list[Pair], plan: Plan) -> Json:
    """The growth of resident memory for each endpoint, in the process where it is larger."""
    amounts = {pair.side.name: max(int(facts["endpoint_bytes"]) for facts in pair.facts) for pair in pairs}
    return _amounts(row, amounts, "bytes")


def _amounts(row: Row, amounts: Mapping[str, float], unit: str) -> Json:
    complete = len(amounts) == 1 + len(row.baselines)
    return {
        "sides": {name: {unit: amount} for name, amount in amounts.items()},
        "checks": [_excess_check(amounts, row, unit)] if complete else [],
    }


def callgrind(scratch: str) -> Wrapper:
    """A wrapper for Host: counts the initiator's timed code, less its pauses, into a file per sample."""

    def wrapper(side: Side, role: str) -> list[str]:
        if role != "initiator":
            return []
        return [
            "valgrind",
            "--tool=callgrind",
            "--quiet",
            "--vgdb=no",
            # Valgrind 3.19 loses the first toggle if this option follows them.
            "--dump-after=WeftBenchRun",
            "--toggle-collect=WeftBenchRun",
            "--toggle-collect=WeftBenchPause",
            f"--callgrind-out-file={scratch}/{side.fabric}.{side.program}.callgrind",
        ]

    return wrapper


def _newest_profile(pair: Pair, scratch: str) -> str:
    """Returns the text of callgrind's file for the last sample."""
    paths = list(Path(scratch).glob(f"{pair.side.fabric}.{pair.side.program}.callgrind.*"))
    if not paths:
        raise Failure(f"{pair.side.name}: callgrind wrote no profile")
    profile = max(paths, key=lambda path: int(path.suffix[1:])).read_text(encoding="utf-8", errors="replace")
    if "Driver::Run" not in profile or "nanosleep" in profile:
        raise Failure(f"{pair.side.name}: callgrind counted the wrong code")
    # callgrind_annotate misreads the calls that began before the sample did.
    return profile.replace("\ncalls=0 ", "\ncalls=1 ")


def _count(pair: Pair, row: Row, plan: Plan) -> float:
    """Instructions per transfer in a round where every poll found work."""
    assert row.work
    repeat = max(4, 64 // row.work.count)
    pause_us = 5000 + 200 * row.work.count
    pair.run(row.work, 1, 2, pause_us)  # Fills pools and binds symbols.
    for _ in range(4):
        idle = int(pair.run(row.work, 1, repeat, pause_us)["idle_polls"])
        if idle == 0:
            profile = _newest_profile(pair, plan.scratch)
            Path(plan.profiles, f"{row.suite}.{pair.side.program}.{row.work.kind}.out").write_text(
                profile, encoding="utf-8"
            )
            return int(re.findall(r"^totals: (\d+)", profile, re.MULTILINE)[0]) / (repeat * row.work.count)
        pause_us *= 2
    raise Failure(f"{pair.side.name}: {idle} polls found nothing, even after a pause of {pause_us // 2000} ms")


def instructions(row: Row, pairs: list[Pair], plan: Plan) -> Json:
    amounts = {}
    for pair in pairs:
        plan.progress(f"counting {pair.side.name}")
        amounts[pair.side.name] = _count(pair, row, plan)
    return _amounts(row, amounts, "instructions")


METHODS = {
    method.__name__: method for method in (speed, contended, alignment, posting, overtaking, memory, instructions)
}
