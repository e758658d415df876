"""Uses Weft as CMake and pip install it. consumers_test.py runs these."""

import os
import pathlib
import re
import shlex
import shutil
import tempfile
import unittest

from workspace import HERE, run

WEFT = HERE.parents[1]
# From consumers.sh: an interpreter that can build a wheel, and where it has built one.
PYTHON = pathlib.Path(os.environ["WEFT_PYTHON"])
PYTHON_WORK = pathlib.Path(os.environ["WEFT_PYTHON_WORK"])
# So that the caller's WEFT_BACKEND, PYTHONPATH and the like decide nothing.
BARE = {"PATH": os.defpath}
NO_OPTIONAL_PARTS = ["WEFT_UCX=OFF", "WEFT_VERBS=off", "WEFT_LIBFABRIC=OFF", "WEFT_CUDA=No"]
RDMA_LIBRARIES = ["libuc[mpst].so*", "ucx", "libibverbs*", "librdmacm*", "libfabric.so*"]


def readme_program(language: str) -> str:
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (WEFT / "README.md").read_text())[0]


def without(patterns: list[str]) -> list[str]:
    """The start of a command that runs where those of the system's libraries do not exist."""
    return [str(HERE / "monorepo/testing/without_libraries.sh"), " ".join(patterns)]


class Installed(unittest.TestCase):
    scratch: pathlib.Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.scratch = pathlib.Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="weft-installed.")))


class WithCmake(Installed):
    """The README's program, on a tree that was installed and then moved."""

    # The wheel's, which spares compiling it all again.
    build = PYTHON_WORK / "build"

    @classmethod
    def install(cls, name: str, *options: str) -> pathlib.Path:
        run("cmake", "-S", WEFT, "-B", cls.build, "-USKBUILD*", *(f"-D{option}" for option in options))
        run("cmake", "--build", cls.build, f"--parallel={os.cpu_count()}")
        run("cmake", "--install", cls.build, f"--prefix={cls.scratch}/first")
        return (cls.scratch / "first").rename(cls.scratch / name)

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.bare = cls.install("bare", *NO_OPTIONAL_PARTS)
        cls.full = cls.install("full", "WEFT_UCX=AUTO", "WEFT_VERBS=auto", "WEFT_LIBFABRIC=AUTO", "WEFT_CUDA=AUTO")
        cls.source = pathlib.Path(shutil.copytree(HERE / "cmake", cls.scratch / "app"))
        (cls.source / "main.cc").write_text(readme_program("cpp"))

    def assert_runs(self, program: pathlib.Path, prefix: pathlib.Path) -> None:
        library = {"LD_LIBRARY_PATH": str(prefix / "lib")}
        for backend in "tcp", "ucx", "libfabric":
            self.assertEqual(
                run(program, env=BARE | library | {"WEFT_BACKEND": backend}).stdout, "OK: read from afar\n"
            )

    def test_find_package(self) -> None:
        build = self.scratch / "app-build"
        run("cmake", "-S", self.source, "-B", build, f"-DCMAKE_PREFIX_PATH={self.full}")
        run("cmake", "--build", build)
        self.assert_runs(build / "app", self.full)

    def test_pkg_config(self) -> None:
        found = BARE | {"PKG_CONFIG_PATH": str(self.full / "lib/pkgconfig")}
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "weft", env=found).stdout)
        program = self.scratch / "by-pkg-config"
        extras = ["-include", "weft/transport/backend.h", "-fvisibility=hidden"]
        run("c++", "-std=c++20", *extras, self.source / "main.cc", *flags, "-o", program)
        self.assert_runs(program, self.full)

    def test_each_backend_is_optional(self) -> None:
        asking = self.scratch / "asking"
        asking.mkdir()
        (asking / "CMakeLists.txt").write_text(
            (self.source / "CMakeLists.txt").read_text().partition("REQUIRED")[0]
            + "REQUIRED ucx verbs libfabric cuda)\n"
        )
        run("cmake", "-S", asking, "-B", asking / "full", f"-DCMAKE_PREFIX_PATH={self.full}")
        refusal = run("cmake", "-S", asking, "-B", asking / "bare", f"-DCMAKE_PREFIX_PATH={self.bare}", ok=False)
        self.assertIn("built with only: tcp", refusal.stderr)
        report = run(self.bare / "bin/weft", "info", "--interfaces=lo", env=BARE).stdout
        self.assertRegex(report, r"( +(ucx|verbs|libfabric) +unavailable: not linked.*\n){3} +tcp +TCP")

    def test_missing_backend_that_was_asked_for_is_an_error(self) -> None:
        hidden = BARE | {"PKG_CONFIG_LIBDIR": str(self.scratch)}
        configure = ["cmake", "-S", str(WEFT), "-B", str(self.scratch / "unbuilt")]
        self.assertNotIn("ucx", re.findall("built with: (.*)", run(*configure, env=hidden).stdout)[0])
        self.assertIn("libucx-dev", run(*configure, "-DWEFT_UCX=ON", env=hidden, ok=False).stderr)


class InNewEnvironment(Installed):
    """It has no other package."""

    def install(self, *arguments: str | pathlib.Path) -> pathlib.Path:
        environment = self.scratch / self.id()
        run(PYTHON, "-m", "venv", "--without-pip", environment)
        # pip would fetch what builds the wheel. With no index, that is lent to it for the while.
        lent = {"PYTHONPATH": str(PYTHON.parents[1] / "lib/python3.11/site-packages")}
        pip = [environment / "bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation"]
        # The wheel's Ninja comes first, as another version would rebuild everything.
        tools = {"PATH": f"{PYTHON.parent}:{os.defpath}", "WEFT_CUDA_INCLUDE": os.environ["WEFT_CUDA_INCLUDE"]}
        trusted = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}
        run(*pip, *arguments, env=lent | tools | trusted, cwd=WEFT)
        return environment / "bin"

    def assert_works(self, programs: pathlib.Path, *prefix: str) -> str:
        """Returns what `weft info` says."""
        run(*prefix, programs / "python", "-c", readme_program("python"), env=BARE, cwd="/")
        return run(*prefix, programs / "weft", "info", "--interfaces=lo", env=BARE, cwd="/").stdout


class WithPip(InNewEnvironment):
    def test_directory(self) -> None:
        # In the wheel's build directory, which spares compiling it all again.
        self.assert_works(self.install(f"-Cbuild-dir={PYTHON_WORK}/build", "."))

    def test_wheel(self) -> None:
        (wheel,) = PYTHON_WORK.glob("dist/*.whl")
        programs = self.install(wheel)
        report = self.assert_works(programs, *without(["libabsl*", *RDMA_LIBRARIES]))
        self.assertRegex(report, "ucx +unavailable: cannot load UCX")
        self.assertRegex(report, "verbs +unavailable: .*lib(ibverbs|rdmacm).*it needs rdma-core")

        report = self.assert_works(programs, *without(["libabsl*"]))
        self.assertRegex(report, r"ucx +UCX \d")
        self.assertNotIn("rdma-core", report)


class WithGitUrl(InNewEnvironment):
    """It compiles everything again, so it runs only when it is named."""

    def test_git_url(self) -> None:
        self.assert_works(self.install(f"git+{WEFT.as_uri()}"))
