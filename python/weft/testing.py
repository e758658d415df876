"""For your own tests: two connected endpoints, with no RDMA card and no traffic beyond this host."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import weft

__all__ = ["Pair", "connected_pair"]


@dataclasses.dataclass(frozen=True)
class Pair:
    """The two ends of a connection, each on a worker of its own. It unpacks as (client, server).

    As a context manager, it closes the transport.
    """

    transport: weft.Transport
    """Registers memory for both ends."""
    client: weft.Endpoint
    server: weft.Endpoint

    def __iter__(self) -> Iterator[weft.Endpoint]:
        return iter((self.client, self.server))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.transport.close()


def connected_pair(*, host: str = "127.0.0.1", **options: Any) -> Pair:
    """Connect two endpoints at `host`. The options are create_transport's, and `interfaces` is loopback by default."""
    options.setdefault("interfaces", "lo")
    transport = weft.create_transport(**options)
    with transport.create_worker().listen(f"[{host}]:0" if ":" in host else f"{host}:0") as listener:
        accepting = listener.accept()
        client = transport.create_worker().connect(listener.address).wait()
        return Pair(transport, client, accepting.wait())
