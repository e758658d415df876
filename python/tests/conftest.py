"""The tests of the installed package. Run them with `./dev python`."""

import os
import subprocess
import sys
import textwrap

import pytest

import weft
import weft.testing

# In the Soft-RoCE guest, or beside a card.
if address := os.environ.get("WEFT_RDMA_ADDRESS"):
    _rdma = {"host": address, "interfaces": os.environ["WEFT_RDMA_INTERFACE"], "require_rdma": True}
    _apart = {"ucx": weft.UcxOptions(shared_memory=False)}
    LINKS = {f"{backend}_rdma": {"backend": backend, **_rdma, **_apart} for backend in ("verbs", "ucx")}
else:
    LINKS = {"shared": {}, "socket": {"ucx": weft.UcxOptions(shared_memory=False)}, "ucx": {"backend": "ucx"}}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome = "failed"  # Nothing here depends on a capability.
    return report


@pytest.fixture(params=LINKS)
def link(request):
    """The options of connected_pair, once for each kind of link."""
    return LINKS[request.param]


@pytest.fixture
def pair(link):
    with weft.testing.connected_pair(**link) as connected:
        yield connected


@pytest.fixture
def plain_pair():
    with weft.testing.connected_pair() as connected:
        yield connected


@pytest.fixture
def run_script(tmp_path):
    """Runs a program with Python's checks of memory on. It must end well, and in silence unless told otherwise."""

    def run(text, *arguments, quiet=True, **environment):
        path = tmp_path / "script.py"
        path.write_text("import weft, weft.testing\n" + textwrap.dedent(text))
        result = subprocess.run(
            [sys.executable, "-X", "dev", "-W", "ignore::DeprecationWarning", path, *map(str, arguments)],
            env=os.environ | {"MALLOC_PERTURB_": "165"} | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0 and not (quiet and result.stderr), result.stdout + result.stderr
        return result

    return run
