"""A copy of monorepo/ outside the checkout, with a Bazel server of its own."""

import pathlib
import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import Any

HERE = pathlib.Path(__file__).resolve().parent
SECONDS_PER_COMMAND = 1500


def run(*command: str | pathlib.Path, ok: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
    """Returns the finished process, and fails the test unless it went as `ok` says."""
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=SECONDS_PER_COMMAND, **options
    )
    if (result.returncode == 0) != ok:
        output = (result.stdout + result.stderr)[-8000:]
        raise AssertionError(f"exit status {result.returncode} from {' '.join(map(str, command))}\n{output}")
    return result


class Workspace:
    def __init__(
        self, directory: pathlib.Path, bazel: list[str], flags: list[str], values: Mapping[str, object]
    ) -> None:
        """`flags` go to every build. `values` fill in each "<placeholder>"."""
        self.directory = directory
        self._bazel = bazel
        self._flags = flags
        self._values = values
        shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(HERE / "monorepo", directory, ignore=shutil.ignore_patterns("WORKSPACE", "MODULE.bazel"))
        shutil.copy(HERE / "../../.bazelversion", directory)

    def fetch_weft_by(self, template: str) -> None:
        """Installs a WORKSPACE or MODULE.bazel. Objects that were built before are reused."""
        text = re.sub(r"<(\w+)>", lambda name: str(self._values[name[1]]), (HERE / template).read_text())
        (self.directory / pathlib.Path(template).name).write_text(text)

    def bazel(self, command: str, *arguments: str, ok: bool = True) -> subprocess.CompletedProcess[str]:
        return run(*self._bazel, command, *self._flags, *arguments, ok=ok, cwd=self.directory)

    def query(self, expression: str) -> list[str]:
        """Returns labels. A query has no configuration, and refuses the flags of one."""
        return run(*self._bazel, "query", expression, cwd=self.directory).stdout.split()

    def shut_down(self) -> None:
        run(*self._bazel, "shutdown", cwd=self.directory)

    def install_base(self) -> pathlib.Path:
        return pathlib.Path(run(*self._bazel, "info", "install_base", cwd=self.directory).stdout.strip())

    def build(self, label: str, *flags: str) -> pathlib.Path:
        """Returns the path of the program."""
        self.bazel("build", "--keep_going", *flags, label)
        return self.directory / "bazel-bin" / label.removeprefix("//").replace(":", "/")

    def headers_read(self, label: str, *flags: str) -> dict[str, list[str]]:
        """Returns the headers that the compiler opened, for each source of a built target."""
        actions = self.bazel("aquery", *flags, "--noinclude_artifacts", f"mnemonic(CppCompile, deps({label}))").stdout
        headers = {}
        for path in re.findall(r"-MF \\\s+'?([^\s']+)", actions):
            _, source, *included = (self.directory / path).read_text().replace("\\\n", " ").split()
            headers[source] = included
        return headers

    def without_packages(self, *modules: str) -> str:
        """Returns a flag under which pkg-config knows every module but these."""
        directory = self.directory.with_name("-".join(["pkgconfig-without", *modules]))
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        for parent in run("pkg-config", "--variable=pc_path", "pkg-config").stdout.strip().split(":"):
            for file in pathlib.Path(parent).glob("*.pc"):
                if file.stem not in modules and not (directory / file.name).exists():
                    (directory / file.name).symlink_to(file)
        return f"--repo_env=PKG_CONFIG_LIBDIR={directory}"
