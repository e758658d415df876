"""Usage: tidy_test.py CLANG_TIDY CLANG

Shows that tidy.py finds a planted fault, whichever source of a batch holds it.
"""

import json
import pathlib
import shutil
import subprocess
import sys
import tempfile
import unittest

import batches

HERE = pathlib.Path(__file__).resolve().parent
TOOLS = sys.argv[1:]
SOURCES = ["code/first.cc", "code/second.cc"]


class Tidy(unittest.TestCase):
    def setUp(self):
        self.root = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copy(HERE / "../../.clang-tidy", self.root)
        files = [*SOURCES, "bazel/precompiled/product.cc", "bazel/precompiled/tests.cc"]
        commands = []
        for file in files:
            (self.root / file).parent.mkdir(parents=True, exist_ok=True)
            (self.root / file).touch()
            language = [] if file in SOURCES else ["-xc++-header"]
            arguments = ["g++", "-std=c++20", *language, "-c", file]
            commands.append({"directory": str(self.root), "file": file, "arguments": arguments})
        (self.root / "compile_commands.json").write_text(json.dumps(commands))

    def lint(self, faulty):
        for index, source in enumerate(SOURCES):
            null = "0" if source == faulty else "nullptr"
            (self.root / source).write_text(f"int* Null{index}() {{ return {null}; }}\n")
        return self.run_tidy()

    def run_tidy(self):
        self.assertEqual(len(batches.divide(str(self.root / source) for source in SOURCES)), 1)
        command = [sys.executable, "-B", HERE / "tidy.py", *TOOLS, "cache", *SOURCES]
        return subprocess.run(command, cwd=self.root, capture_output=True, text=True, timeout=120, check=False)

    def test_fault_is_found_in_a_batch_and_after_a_pass(self):
        for faulty in [SOURCES[0], SOURCES[1], None, SOURCES[0]]:
            with self.subTest(faulty):
                result = self.lint(faulty)
                self.assertEqual(result.returncode, 1 if faulty else 0, result.stdout + result.stderr)
                if faulty:
                    self.assertRegex(result.stdout, rf"{faulty}:1:\d+: error: .*modernize-use-nullptr")

    def test_access_without_its_lock_is_found(self):
        (self.root / SOURCES[0]).write_text(
            'struct [[clang::capability("mutex")]] Mutex {} mutex;\n'
            "int count __attribute__((guarded_by(mutex)));\n"
            "void Bump() { ++count; }\n"
        )
        result = self.run_tidy()
        self.assertEqual(result.returncode, 1, result.stdout + result.stderr)
        self.assertRegex(result.stdout, rf"{SOURCES[0]}:3:\d+: error: .*requires holding mutex")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
