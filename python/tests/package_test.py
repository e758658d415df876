"""What the package says of itself: stubs, docstrings, the manual's programs, and the examples."""

import ast
import dataclasses
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import weft
import weft.testing

ROOT = Path(__file__).parents[2]
SNIPPETS = [
    pytest.param(code, id=f"{page}-{number}")
    for page in ("README.md", "docs/python.md")
    for number, code in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```$", (ROOT / page).read_text()))
]


def run(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def declarations(path):
    """All of a stub but its layout and its imports."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = " ".join(node.value.split())
    return [ast.unparse(node) for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom)]


def test_stub_is_that_of_the_module(tmp_path):
    run("nanobind.stubgen", "--module=weft._core", "--include-private", f"--output-file={tmp_path}/_core.pyi")
    shipped = Path(weft.__file__).with_name("_core.pyi")
    assert declarations(shipped) == declarations(tmp_path / "_core.pyi"), "run ./dev python --stubs"
    assert shipped.with_name("py.typed").exists()


def test_every_public_name_has_a_docstring():
    def text(thing):
        """Without the signature that nanobind puts first."""
        return re.sub(r"^\w+\(.*", "", thing.__doc__ or "").strip()

    named = [getattr(module, name) for module in (weft, weft.testing) for name in module.__all__ if name != "Data"]
    assert [thing for thing in named if not text(thing)] == []
    members = [
        (kind.__name__, name, member)
        for kind in named
        if inspect.isclass(kind) and not dataclasses.is_dataclass(kind)
        for name, member in vars(kind).items()
        if not name.startswith("_") and (callable(member) or isinstance(member, property))
    ]
    assert len(members) > 80 and [entry for entry in members if not text(entry[2])] == []


def test_import_needs_no_framework(run_script):
    run_script("import sys; assert not {'numpy', 'torch', 'asyncio'} & set(sys.modules)")


def test_libibverbs_is_left_for_ucx_to_choose_until_verbs_is_used(run_script):
    run_script("""
        import contextlib, pathlib
        maps = pathlib.Path("/proc/self/maps")
        weft.list_devices(), weft.create_transport("tcp", interfaces="lo")
        assert "libibverbs" not in maps.read_text()
        with contextlib.suppress(weft.UnavailableError):
            weft.create_transport("verbs", interfaces="lo")
        assert "libibverbs" in maps.read_text()
    """)


@pytest.mark.parametrize("code", SNIPPETS)
def test_program_in_the_manual(code):
    assert "assert " in code
    exec(code, {"__name__": "__main__"})


# A host of its own, with a real address, and two interfaces that lead nowhere.
HOST = """
    ip link set lo up
    ip link add docker0 type bridge && ip address add 172.17.0.1/16 dev docker0 && ip link set docker0 up
    ip link add eth0 type veth peer name stray0 && ip address add 192.0.2.1/24 dev eth0
    ip link set eth0 up && ip link set stray0 up
    exec "$@"
"""


def torchrun(example, processes):
    """With Weft's default options."""
    host = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), "sh", "-ec", HOST, "sh"]
    launch = ["--nnodes=1", f"--nproc-per-node={processes}", "--master-addr=192.0.2.1", "--master-port=29500"]
    paths = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    return run(
        "torch.distributed.run", *launch, ROOT / "examples/python" / example, prefix=host, env=os.environ | paths
    )


def test_disaggregated_inference_under_torchrun():
    results = re.findall(r"as in one process: (.*)", torchrun("disaggregated.py", 2))
    answers = [ast.literal_eval(tokens) for tokens in results]
    assert len(set(results)) == 3 and all(len(tokens) == 16 and len(set(tokens)) > 4 for tokens in answers)


def test_weight_sync_under_torchrun():
    assert torchrun("weight_sync.py", 4).count("3 workers have 9 tensors") == 3


def test_libfabric_takes_its_options():
    with pytest.raises(weft.UnavailableError, match='no provider "pigeon"'):
        weft.create_transport("libfabric", libfabric=weft.LibfabricOptions(provider="pigeon"))
    with weft.testing.connected_pair(libfabric=weft.LibfabricOptions(provider="tcp")) as pair:
        assert pair.client.description.backend == "libfabric"
        pair.client.send(b"across").wait(5)
        assert pair.server.recv().wait(5).bytes == b"across"
