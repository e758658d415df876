#!/usr/bin/env -S python3 -B
"""Runs each host row for a moment. Checks the bytes and the output, not the speed."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from xml.etree import ElementTree

import rows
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


if __name__ == "__main__":
    unittest.main()
