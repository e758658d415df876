#!/usr/bin/env -S python3 -B
"""Runs each host row for a moment. Checks the bytes and the output, not the speed."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import unittest
from xml.etree import ElementTree

import rails
import rows
import table
from pair import Failure, Host, Pair

# Bazel puts the peer programs beside the scripts.
HERE = os.path.dirname(os.path.abspath(sys.argv[0]))


def bench(*flags):
    command = [sys.executable, "-B", f"{HERE}/bench.py", f"--programs={HERE}", "--seconds=0.002", "--rounds=2"]
    return subprocess.run([*command, *flags], stdout=subprocess.PIPE, text=True, check=False)


class BenchTest(unittest.TestCase):
    def test_every_host_row_delivers_its_bytes(self):
        run = bench("--suite=host", "--endpoints=8", "--bulk=8", "--json")
        results = json.loads(run.stdout)["rows"]
        self.assertEqual([(result["name"], result["error"]) for result in results if "error" in result], [])
        self.assertEqual(run.returncode, 0)
        expected = [row for suite in rows.HOST_SUITES for row in rows.standard(suite, 8, 8 * rows.MIB)]
        self.assertEqual([result["name"] for result in results], [row.name for row in expected])
        for row, result in zip(expected, results):
            with self.subTest(suite=row.suite, row=row.name):
                if any(side.program == "ucp_peer" for side in row.baselines):
                    self.assertRegex(result["ucx"], r"^1\.\d+\.\d+$")
                else:
                    self.assertIsNone(result["ucx"])
                targets = [row.target] if row.target else list(row.baselines.values())
                self.assertEqual([check["target"] for check in result["checks"]], targets)
                for check in result["checks"]:
                    self.check_verdict(check)

    def check_verdict(self, check):
        if "excess" in check:
            self.assertEqual(check["met"], check["excess"] <= check["target"])
            return
        self.assertTrue(0 < check["ratio_min"] <= check["ratio"] <= check["ratio_max"], check)
        self.assertEqual(check["met"], check["target"] and check["ratio"] >= check["target"])

    def test_wrong_bytes_fail_the_round(self):
        cpu = min(os.sched_getaffinity(0))
        side = rows.Side("memcpy", "memcpy_peer", "shm", rows.MIB)
        for kind, receiver in (("put", "target"), ("get-batch", "initiator")):
            pair = Pair(side, Host(HERE, (cpu, cpu)))
            self.addCleanup(pair.close)
            pair.run(rows.Work(kind, 64, 4), samples=1)
            with self.assertRaisesRegex(Failure, f"{receiver}: wrong bytes"):
                pair.run(rows.Work(kind, 64, 4), samples=1, seeds=(1, 2))

    def test_a_side_that_dies_fails_its_row(self):
        run = bench("--suite=tcp", "--filter=^8 B put", "--wrap=false")
        self.assertEqual(run.returncode, 1)
        self.assertRegex(run.stdout, r"8 B put +FAILED: weft, \w+: exit status 1")

    def test_a_sweep_is_tabled_and_plotted(self):
        with tempfile.NamedTemporaryFile(suffix=".svg") as file:
            run = bench("--sweep", "--suite=shm", "--filter=put", f"--plot={file.name}")
            lines = ElementTree.parse(file.name).findall(".//{*}polyline[@class='weft']")
        self.assertEqual(run.returncode, 0)
        self.assertRegex(run.stdout, r"1 MiB put .* raw ucp ")
        self.assertEqual(len(lines[0].get("points").split()), run.stdout.count(" raw ucp "))


class RailsTest(unittest.TestCase):
    """The arithmetic of the rows that need two guests."""

    def row(self, name):
        return next(row for row in rows.standard("rails-verbs", None, 0) if row.name == name)

    def printed(self, row, result):
        with contextlib.redirect_stdout(io.StringIO()) as text:
            table.Table().add({"suite": "", "where": "", "name": row.name, "work": row.work._asdict(), **result})
        return text.getvalue()

    def test_rails_are_set_against_one_in_the_same_round(self):
        row = self.row("4 rails")
        (one,) = row.baselines
        result = rails.speedup(row, {row.weft: [7e6, 12e6, 9.9e6], one: [2e6, 4e6, 3e6]}, [3e6] * 4)
        (check,) = result["checks"]
        self.assertEqual((check["ratio_min"], check["ratio"], check["ratio_max"]), (3, 3.3, 3.5))
        self.assertRegex(self.printed(row, result), r"9.90 MB/s .* one rail +3.00 MB/s .* 3.30 .*>= 3.4 +MISSED")
        self.assertEqual(rails.speedup(row, {row.weft: [7e6]}, [3e6] * 4)["checks"], [])

    def test_uneven_rails_are_set_against_their_sum(self):
        row = self.row("2 rails, one at a quarter")
        fast, slow = row.baselines
        result = rails.speedup(row, {row.weft: [4.5e6], fast: [4e6], slow: [1e6]}, [4e6, 1e6])
        self.assertRegex(self.printed(row, result), r"their sum +5.00 MB/s .* 0.900 .*>= 0.85 +met")
        with self.assertRaisesRegex(Failure, "the slow one fills 80% of its wire"):
            rails.speedup(row, {row.weft: [4.5e6], fast: [4e6], slow: [0.8e6]}, [4e6, 1e6])

    def test_a_gap_starts_at_the_report(self):
        # The port reported at 100, and the inquiries took 4, 1 and 2 to arrive.
        self.assertEqual(rails.gap(130, [(140, 44), (150, 51), (160, 62)]), 31)

    def test_a_gap_is_allowed_two_round_trips(self):
        row = self.row("other rail down at target")
        for gap, verdict in ((0.053, "49.0 ms more +<= 50 +met"), (0.055, "51.0 ms more +<= 50 +MISSED")):
            result = rails.recovery(row, [0.001, gap, 0.9], [0.001, 0.002, 0.1])
            self.assertRegex(self.printed(row, result), verdict)

    def test_bytes_are_counted_by_wire(self):
        before = rails.Rails.parse("rxe0:1,1,100 rxe1:1,1,50 ")
        after = rails.Rails.parse("rxe0:1,1,130 rxe1:1,0,60 rxe1:1,0,5 rxe3:1,1,7 ")
        self.assertEqual((after.up, after.since(before)), ({0, 3}, {0: 30, 1: 15, 3: 7}))


if __name__ == "__main__":
    unittest.main()
