"""Uses Weft from other workspaces. Run it with `./dev consumers`.

There is one monorepo, compiled twice: by g++ under WORKSPACE against the system's
libraries, and by Clang under bzlmod against its own. All else reuses those objects.
"""

import argparse
import hashlib
import os
import pathlib
import re
import sys
import tempfile
import unittest

import stand_ins
from installed_test import WithCmake, WithGitUrl, WithPip  # noqa: F401  The loader finds them here.
from workspace import HERE, Workspace, run

WEFT = HERE.parents[1]
DOCS = WEFT / "docs/bazel.md"
VENDOR_HEADER = re.compile(r"include/(uc[mpst]|infiniband|rdma)/")
UCX_MODULES = ["ucx"]
VERBS_MODULES = ["libibverbs", "librdmacm"]
# So that the caller's WEFT_BACKEND and the like decide nothing.
JOB_ENVIRONMENT = {"PATH": os.defpath}
ON_UCX = JOB_ENVIRONMENT | {"WEFT_BACKEND": "ucx"}

USUAL = ["Release", "WithBzlmod", "WithWorkspace", "WithCmake", "WithPip"]

settings = None  # The command line.


def package(checkout, directory):
    return pathlib.Path(run(checkout / "dev", "package", directory).stdout.split(maxsplit=1)[1].strip())


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def matching(pattern, headers_by_source):
    return sorted({path for paths in headers_by_source.values() for path in paths if re.search(pattern, path)})


class Consumer(unittest.TestCase):
    """What the two workspaces share."""

    @classmethod
    def open_workspace(cls, name, flags, **values):
        values |= {
            "abseil": settings.work / "modules/abseil-cpp",
            "commit": run("git", "-c", f"safe.directory={WEFT}", "rev-parse", "HEAD", cwd=WEFT).stdout.strip(),
            "path": WEFT,
            "remote": WEFT.as_uri(),
        }
        flags += [
            f"--disk_cache={settings.disk_cache}",
            # headers_read needs the .d files, which a hit in that cache would not write.
            "--noexperimental_inmemory_dotd_files",
            "--remote_download_outputs=all",
            "--incompatible_strict_action_env",
            # The checkout or the cache may be in /tmp, which the sandbox would hide.
            "--noincompatible_sandbox_hermetic_tmp",
            "--noshow_progress",
            "--repo_env=PKG_CONFIG_PATH=",
        ]
        cls.workspace = Workspace(settings.work / name, settings.bazel, flags, values)
        cls.addClassCleanup(cls.workspace.shut_down)

    def assert_runs_job(self, label, *flags):
        program = self.workspace.build(label, *flags)
        self.assertRegex(run(program, env=JOB_ENVIRONMENT).stdout, r"^OK on tcp: ")
        self.assertRegex(run(program, env=ON_UCX).stdout, r"^OK on ucx: ")
        return program

    def assert_leaves_process_alone(self, label):
        def state(program):
            lines = run(self.workspace.build(program), "--state", env=ON_UCX).stdout.splitlines()
            return [line for line in lines if line.startswith("state: ")]

        expected = state("//app:without_weft")
        self.assertIn("state: signal 11 default=1 ignored=0 blocked=0", expected)
        self.assertEqual(state(label), expected)

    def assert_test_passes(self, label):
        self.workspace.bazel("test", "--test_output=errors", "--nocache_test_results", label)


class WithWorkspace(Consumer):
    """WORKSPACE, g++ and the system's libraries. Weft is the archive of the working tree."""

    @classmethod
    def setUpClass(cls):
        archive = package(WEFT, settings.work / "release")
        cls.open_workspace(
            "with_workspace",
            # Precompiling only saves time, and the other workspace does without.
            ["--repo_env=CC=gcc", "--define=weft_precompile=true"],
            sha256=sha256(archive),
            url=archive.as_uri(),
            version=archive.name.removeprefix("weft-").removesuffix(".tar.gz"),
        )

    def setUp(self):
        self.workspace.fetch_weft_by("monorepo/WORKSPACE")

    def test_archive(self):
        self.assert_runs_job("//app:every_backend")

    def test_git_repository(self):
        self.workspace.fetch_weft_by("variants/git_repository/WORKSPACE")
        self.assert_runs_job("//app:every_backend")

    def test_own_abseil_wins(self):
        self.workspace.fetch_weft_by("variants/own_abseil/WORKSPACE")
        labels = self.workspace.bazel("cquery", "deps(@weft//transport)").stdout
        self.assertIn("@com_google_absl//:abseil ", labels)

    def test_ucx_needs_no_rdma_core(self):
        absent = self.workspace.without_packages(*VERBS_MODULES)
        program = self.assert_runs_job("//app:ucx_only", absent)
        self.assertEqual(matching("/(infiniband|rdma)/", self.workspace.headers_read("//app:ucx_only", absent)), [])
        self.assertNotRegex(run("ldd", program).stdout, "libibverbs|librdmacm")
        self.assertRegex(
            self.workspace.bazel("build", absent, "//app:verbs_only", ok=False).stderr,
            "apt install pkgconf lib(ibverbs|rdmacm)-dev",
        )

    def test_verbs_needs_no_ucx(self):
        absent = self.workspace.without_packages(*UCX_MODULES)
        program = self.workspace.build("//app:verbs_only", absent)
        self.assertEqual(matching("include/uc[mpst]/", self.workspace.headers_read("//app:verbs_only", absent)), [])
        self.assertNotIn("ucp_", run("strings", program).stdout)
        self.assertIn(
            "apt install pkgconf libucx-dev", self.workspace.bazel("build", absent, "//app:ucx_only", ok=False).stderr
        )

    def test_tcp_needs_no_vendor_library(self):
        absent = self.workspace.without_packages(*UCX_MODULES, *VERBS_MODULES)
        program = self.workspace.build("//app:tcp_only", absent)
        self.assertRegex(run(program, env=JOB_ENVIRONMENT).stdout, r"^OK on tcp: ")
        self.assertEqual(matching(VENDOR_HEADER, self.workspace.headers_read("//app:tcp_only", absent)), [])
        self.assertNotRegex(run("ldd", program).stdout, "libuc[mpst]|libibverbs|librdmacm")

    def test_public_headers_include_no_vendor_header(self):
        self.workspace.build("//app:every_backend")
        headers = self.workspace.headers_read("//app:every_backend")
        self.assertTrue(matching(VENDOR_HEADER, headers), "the backends' own sources read them")
        outside_backends = {
            source: paths for source, paths in headers.items() if not re.search("/(ucx|verbs)/", source)
        }
        self.assertIn("app/main.cc", outside_backends)
        self.assertEqual(matching(VENDOR_HEADER, outside_backends), [])

    def test_only_documented_targets_are_visible(self):
        visible = self.workspace.query("visible(//app:job, @weft//...)")
        documented = re.findall(r"(?m)^\| `(?:--)?(@weft//[^`=]*)", DOCS.read_text())
        in_full = [label if ":" in label else f"{label}:{label.rpartition('/')[2]}" for label in documented]
        self.assertCountEqual(visible, in_full)

    def test_signals_and_environment(self):
        self.assert_leaves_process_alone("//app:every_backend")

    def test_cc_test_in_guest(self):
        self.assert_test_passes("//testing:rdma_guest_test")

    def test_fallback_where_ucx_is_not_installed(self):
        self.assert_test_passes("//testing:without_ucx_test")

    def test_in_memory_backend(self):
        self.assert_test_passes("//testing:memory_test")

    def test_conformance_of_own_backend(self):
        self.assert_test_passes("//testing:own_backend_test")
        log = (self.workspace.directory / "bazel-testlogs/testing/own_backend_test/test.log").read_text()
        self.assertRegex(log, r"OK \] \w+\.Rule7_")


class WithBzlmod(Consumer):
    """bzlmod, Clang, and the monorepo's own Abseil, UCX and rdma-core."""

    @classmethod
    def setUpClass(cls):
        flags = ["--enable_bzlmod", "--noenable_workspace", "--lockfile_mode=off", "--check_direct_dependencies=off"]
        flags += [f"--override_module={path.name}={path}" for path in sorted((settings.work / "modules").iterdir())]
        flags += ["--repo_env=CC=clang-19", "--config=own_libraries"]
        cls.open_workspace("with_bzlmod", flags)
        (cls.workspace.directory / "third_party/prefix").symlink_to(settings.ucx)
        cls.workspace.fetch_weft_by("monorepo/MODULE.bazel")
        stand_ins.fill_platforms(settings.work / "modules", cls.workspace.install_base())

    def setUp(self):
        self.workspace.fetch_weft_by("monorepo/MODULE.bazel")

    def test_local_path_override(self):
        self.assert_runs_job("//app:every_backend")

    def test_git_override(self):
        self.workspace.fetch_weft_by("variants/git_override/MODULE.bazel")
        self.assert_runs_job("//app:every_backend")

    def test_own_libraries_win(self):
        absent = self.workspace.without_packages(*UCX_MODULES, *VERBS_MODULES)
        program = self.assert_runs_job("//app:every_backend", absent)
        headers = self.workspace.headers_read("//app:every_backend", absent)
        # The rest of /usr/include/rdma is the kernel's.
        self.assertEqual(matching("^/usr/.*/(absl/|uc[mpst]/|infiniband/|rdma/rdma_(cma|verbs))", headers), [])
        for own in ["abseil-cpp.*/status.h", "prefix/include/ucp/", "prefix/include/infiniband/"]:
            self.assertTrue(matching(own, headers), own)
        self.assertRegex("".join(set(re.findall(r"lts_\d{4}", run("nm", program).stdout))), "^lts_2026$")
        loaded = run("ldd", program).stdout
        for name in ["libucp", "libibverbs", "librdmacm"]:
            self.assertRegex(loaded, rf"{name}\.so\S* => .*third_Uparty")

    def test_signals_and_environment_with_ucx_linked(self):
        self.assert_leaves_process_alone("//app:ucx_only")

    def test_system_libraries_and_tools_resolve(self):
        # The benchmarks name the extension's repositories, whatever the flags say.
        # Not @weft//..., which would follow the links to the checkout's own output.
        packages = [f"@weft//{build.parent.name}/..." for build in WEFT.glob("*/BUILD.bazel")]
        packages = [pattern for pattern in packages if not pattern.startswith("@weft//bazel-")]
        self.workspace.bazel("build", "--nobuild", "//testing/...", "@weft//:all", *packages)


class Release(unittest.TestCase):
    def test_archive_is_reproducible(self):
        first = package(WEFT, settings.work / "release")
        with tempfile.TemporaryDirectory() as scratch:
            # The same files in another place, with other times and modes.
            run("tar", "--extract", "--touch", "--no-same-permissions", "--file", first, cwd=scratch, umask=0o077)
            (copy,) = pathlib.Path(scratch).iterdir()
            run("git", "init", copy)
            second = package(copy, scratch)
            self.assertEqual(sha256(second), sha256(first))

    def test_command_has_the_version_of_the_module(self):
        version = re.search(r'(?m)^    version = (".*"),$', (WEFT / "MODULE.bazel").read_text())[1]
        self.assertIn(f"kVersion = {version};", (WEFT / "tools/cli/info.h").read_text())

    def test_docs_quote_what_is_tested(self):
        blocks = re.findall(r"(?ms)^(?:<!-- (\S+) -->\n)?```\w*\n(.*?)^```$", DOCS.read_text())
        self.assertTrue(blocks)
        self.assertIn((HERE / "cmake/CMakeLists.txt").read_text(), (WEFT / "docs/cmake.md").read_text())
        for path, snippet in blocks:
            self.assertTrue(path, f"no file is named above:\n{snippet}")
            self.assertIn("\n" + snippet, "\n" + (WEFT / path).read_text(), path)


def main():
    global settings
    parser = argparse.ArgumentParser(prog="./dev consumers", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help="such as WithBzlmod or WithWorkspace.test_archive; default: " + " ".join(USUAL)
    )
    for name in ["work", "disk-cache", "abseil", "ucx"]:
        parser.add_argument(f"--{name}", type=pathlib.Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--bazel", action="append", required=True, help=argparse.SUPPRESS)
    settings = parser.parse_args()

    stand_ins.write_all(settings.work / "modules", WEFT, settings.abseil)
    suite = unittest.defaultTestLoader.loadTestsFromNames(settings.cases or USUAL, sys.modules[__name__])
    return 0 if unittest.TextTestRunner(verbosity=2).run(suite).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
