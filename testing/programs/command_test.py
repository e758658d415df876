#!/usr/bin/env python3
"""Usage: command_test.py WEFT

Drives the `weft` command over loopback.
"""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import unittest

TESTS = ["put", "get", "batch", "stream", "message"]
QUICK = ["--sizes=8", "--time=1ms"]

NO_DRIVER = {**os.environ, "WEFT_CUDA_LIBRARY": "/nowhere/libcuda.so.1"}
STAND_IN = {**os.environ, "WEFT_CUDA_LIBRARY": os.environ.get("STAND_IN", "")}
needs_cuda = unittest.skipUnless("STAND_IN" in os.environ, "capability: no cuda.h")


def weft(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([WEFT, *arguments], text=True, timeout=60, check=False, **options)


class Case(unittest.TestCase):
    def setUp(self):
        signal.alarm(120)  # Bounds the reads from other processes.

    def start(self, *arguments, env=None):
        process = subprocess.Popen(
            [WEFT, *arguments], text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def expect(self, result, status, text=""):
        self.assertEqual(result.returncode, status, result)
        self.assertIn(text, result.stderr if status else result.stdout)


class CommandLineTest(Case):
    def test_help_and_version(self):
        self.expect(weft("--help"), 0, "weft perf ADDRESS")
        self.expect(weft("perf", "--help"), 0, "--sizes")
        version = json.loads(weft("--version", "--json").stdout)["version"]
        self.expect(weft("--version"), 0, f"weft {version}\n")

    def test_mistakes(self):
        for arguments, text in [
            ([], "info, serve or perf"),
            (["frob\x1b"], '"frob\\x1b"'),
            (["info", "--frob"], "unknown flag"),
            (["info", "more"], "no address"),
            (["info", "--once"], "does not take --once"),
            (["info", "--max-rails=2"], "does not take --max-rails"),
            (["serve", "--max-rails=0"], "from 1 to 8"),
            (["perf", "127.0.0.1:0", "--max-rails=9"], "from 1 to 8"),
            (["info", "--interfaces=lo", "--backend=pigeon"], "unknown backend"),
            (["info", "--interfaces=nowhere0"], "nowhere0"),
            (["serve", "127.0.0.1"], "has no port"),
            (["serve", "http://127.0.0.1:0"], "ucx://"),
            (["serve", "--max-memory=lots"], "not a size"),
            (["serve", "--timeout=0"], "--timeout"),
            (["perf"], "address"),
            (["perf", "127.0.0.1:65536"], "port"),
            (["perf", "127.0.0.1:0", "--sizes=8,0"], "from 1 to 1G"),
            (["perf", "127.0.0.1:0", "--sizes=2G"], "from 1 to 1G"),
            (["perf", "127.0.0.1:0", "--sizes="], "empty"),
            (["perf", "127.0.0.1:0", "--tests=put,poke"], '"poke"'),
            (["perf", "127.0.0.1:0", "--time=1h"], "--time"),
            (["perf", "127.0.0.1:0", "--memory=gpu"], "not host or cuda"),
            (["serve", "--memory=cuda"], "does not take --memory"),
        ]:
            with self.subTest(arguments):
                self.expect(weft(*arguments), 2, text)

    def test_lost_output_is_a_failure(self):
        with open("/dev/full", "w", encoding="ascii") as full:
            self.expect(weft("--version", stdout=full), 1, "could not write")


class InfoTest(Case):
    def test_names_the_choice(self):
        self.expect(weft("info", "--interfaces=lo"), 0, "tcp: auto fell back")
        report = json.loads(weft("info", "--interfaces=lo", "--json").stdout)
        self.assertEqual(report["choice"], "tcp")
        self.assertRegex(report["backends"]["ucx"]["detail"], r"^UCX 1\.\d+.*tcp$")
        self.assertFalse(report["backends"]["verbs"]["usable"])
        self.assertRegex(report["backends"]["libfabric"]["detail"], r"^libfabric \d\.\d+ with (tcp|net)$")

    def test_names_a_missing_provider(self):
        result = weft("info", "--interfaces=lo", "--backend=libfabric", "--provider= Pigeon")
        self.expect(result, 1)
        self.assertIn('no provider "pigeon"', result.stdout)

    def test_fails_with_a_fix_when_nothing_works(self):
        environment = {**os.environ, "WEFT_UCX_LIBRARY": '/no/"such"\\\n\xe9.so'}
        result = weft("info", "--interfaces=lo", "--json", "--backend=ucx", env=environment)
        self.expect(result, 1)
        report = json.loads(result.stdout)
        self.assertIsNone(report["choice"])
        self.assertTrue(any("WEFT_UCX_LIBRARY" in p["fix"] for p in report["problems"]))

    @needs_cuda
    def test_lists_gpus(self):
        self.assertRegex(weft("info", "--interfaces=lo", env=STAND_IN).stdout, r"GPUs\n  0  .*\n    .*staged.*\n  1  ")
        report = json.loads(weft("info", "--interfaces=lo", "--json", env=STAND_IN).stdout)
        self.assertEqual([(gpu["device"], gpu["reach"]) for gpu in report["gpus"]], [(0, "staged"), (1, "staged")])
        self.assertNotRegex(str(report["problems"]), "GPU|CUDA")

    @needs_cuda
    def test_having_no_gpu_is_no_problem_but_a_broken_driver_is(self):
        result = weft("info", "--interfaces=lo", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
        self.expect(result, 0, "GPUs\n  none\n")
        self.assertNotIn("CUDA", result.stdout)
        self.expect(weft("info", "--interfaces=lo", env=NO_DRIVER), 0, "CUDA does not start: cannot load")


class PairTest(Case):
    def serve(self, *arguments, env=None):
        self.server = self.start("serve", "--json", *arguments, env=env)
        self.address = self.next_event("listening")["address"]

    def next_event(self, *names):
        for line in self.server.stdout:
            if (event := json.loads(line))["event"] in names:
                return event
        self.fail(f"the server ended: {self.server.stderr.read()}")

    def start_busy_client(self, test="stream"):
        client = self.start("perf", self.address, f"--tests={test}", "--sizes=" + ",".join(["64K"] * 999))
        while not client.stdout.readline().startswith(test):
            self.assertIsNone(client.poll())
        return client

    def test_sweep(self):
        self.serve("--once", "--max-rails=2")
        result = weft("perf", self.address, "--json", "--max-rails=1", "--sizes=1,5000,3M", "--time=2ms")
        self.expect(result, 0)
        self.assertEqual(result.stderr, "")
        report = json.loads(result.stdout)
        self.assertEqual((report["backend"], report["path"], report["rails"]), ("tcp", "mapped", []))
        rows = report["results"]
        self.assertEqual(
            [(row["test"], row["size"]) for row in rows],
            [(test, size) for test in TESTS for size in (1, 5000, 3 << 20)],
        )
        for row in rows:
            self.assertTrue(0 < row["p50_us"] <= row["p90_us"] <= row["p99_us"] <= row["max_us"], row)
            self.assertGreater(row["bytes_per_second"], 0)
            self.assertGreater(row["verified_bytes"], row["size"])
        self.assertEqual(self.server.wait(), 0)

    @needs_cuda
    def test_sweep_on_a_gpu(self):
        self.serve("--max-memory=24M", env=STAND_IN)
        result = weft("perf", self.address, "--json", "--memory=Cuda", "--sizes=1,70001", "--time=1ms", env=STAND_IN)
        self.expect(result, 0)
        report = json.loads(result.stdout)
        self.assertEqual((report["memory"], report["path"], len(report["results"])), ("cuda", "mapped", 2 * len(TESTS)))
        for row in report["results"]:
            self.assertGreater(row["verified_bytes"], row["size"])
        self.expect(weft("perf", self.address, "--memory=cuda", "--sizes=8M", env=STAND_IN), 1, "raise --max-memory")

    @needs_cuda
    def test_either_side_may_lack_cuda(self):
        self.serve(env=NO_DRIVER)
        self.expect(weft("perf", self.address, "--memory=cuda", env=NO_DRIVER), 1, "NVIDIA's driver")
        result = weft("perf", self.address, "--memory=cuda", env=STAND_IN)
        self.expect(result, 1, "the server says: ")
        self.assertIn("cannot load CUDA", result.stderr)
        self.expect(weft("perf", self.address, "--memory=HOST", *QUICK), 0, "memory: host")

    def test_progress_bar_on_a_terminal(self):
        self.serve()
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.expect(weft("perf", self.address, *QUICK, "--tests=get", stderr=terminal), 0, "verified")
        self.assertIn(b"] 1/1 get 8 B", os.read(screen, 4096))

    def test_a_scheme_names_the_backend_where_both_sides_have_it(self):
        for serving, backend in [("ucx://127.0.0.1:0", "ucx"), ("127.0.0.1:0", "tcp")]:
            self.serve(serving)
            result = weft("perf", "ucx://" + self.address.partition("://")[2], "--json", *QUICK)
            self.expect(result, 0)
            self.assertEqual(json.loads(result.stdout)["backend"], backend)

    def test_measures_libfabric(self):
        self.serve("--provider=tcp")
        self.assertRegex(self.address, r"^libfabric://")
        result = weft("perf", self.address, "--json", *QUICK)
        self.expect(result, 0)
        self.assertEqual(json.loads(result.stdout)["backend"], "libfabric")

    def test_listens_on_loopback_alone(self):
        self.serve("--backend=ucx")
        self.assertRegex(self.address, r"^ucx://127\.0\.0\.1:\d+$")
        sockets = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
        hosts = {line.split()[3].rpartition(":")[0] for line in sockets if f"pid={self.server.pid}," in line}
        self.assertEqual(hosts, {"127.0.0.1"})
        self.expect(weft("serve", self.address), 1, "error")
        self.server.terminate()
        self.assertEqual(self.server.wait(), 0)

    def test_memory_is_capped(self):
        self.serve("--max-memory=4M")
        self.expect(weft("perf", self.address, "--sizes=1G"), 1, "raise --max-memory")
        self.start_busy_client()
        self.expect(weft("perf", self.address, *QUICK), 1, "only 0 B is left")

    def test_server_outlives_killed_clients_and_frees_their_memory(self):
        self.serve("--max-memory=4M")
        for test in TESTS:
            self.start_busy_client(test).kill()
            self.assertEqual(self.next_event("failed", "finished")["event"], "failed")
        self.expect(weft("perf", self.address, *QUICK), 0, "verified")

    def test_stopped_client_holds_nobody_up_and_is_dropped(self):
        self.serve("--timeout=3s")
        self.start_busy_client().send_signal(signal.SIGSTOP)
        self.expect(weft("perf", self.address, *QUICK), 0, "verified")
        self.assertIn("DEADLINE_EXCEEDED", self.next_event("failed")["message"])

    def test_once_reports_its_client(self):
        self.serve("--once")
        self.start_busy_client().kill()
        self.assertEqual(self.server.wait(), 1)

    def test_client_reports_a_killed_server(self):
        self.serve()
        client = self.start_busy_client()
        self.server.kill()
        self.assertEqual(client.wait(), 1)
        self.assertIn("UNAVAILABLE: stream 64 KiB", client.stderr.read())

    def test_nothing_listens(self):
        with socket.socket() as reserved:
            reserved.bind(("127.0.0.1", 0))
            result = weft("perf", f"127.0.0.1:{reserved.getsockname()[1]}", "--json")
        self.expect(result, 1, "UNAVAILABLE")
        self.assertEqual(json.loads(result.stdout)["code"], "UNAVAILABLE")

    def test_rdma_can_be_required(self):
        self.serve()
        self.expect(weft("perf", self.address, "--require-rdma"), 1, "RDMA")


if __name__ == "__main__":
    WEFT = sys.argv.pop(1)
    unittest.main()
