"""Disaggregated inference: one process prefills, and another decodes from the KV cache that it is given.

    torchrun --nnodes=1 --nproc-per-node=2 examples/python/disaggregated.py

The decoder chooses free pages of its own cache for each prompt. The prefiller puts
its pages there, in every layer at once, with the first token as the notice. The
decoder's tokens must equal those of one process that does both.
"""

import argparse
import json
import random
import struct
from typing import NamedTuple

import torch
import torch.nn.functional as functional

import weft

VOCABULARY, WIDTH, HEADS, LAYERS = 256, 64, 4, 3
PAGES, PAGE_TOKENS = 64, 8
NEW_TOKENS = 16
TIMEOUT = 120


class Cache:
    """Paged keys and values. A page of a layer holds both, for PAGE_TOKENS tokens."""

    def __init__(self, seed: int) -> None:
        self.layers = [torch.zeros(PAGES, PAGE_TOKENS, 2, WIDTH, dtype=torch.bfloat16) for _ in range(LAYERS)]
        self.page_size = self.layers[0][0].nbytes
        self._free = random.Random(seed).sample(range(PAGES), PAGES)  # As after long use.

    def reserve(self, tokens: int) -> list[int]:
        return [self._free.pop() for _ in range(0, tokens, PAGE_TOKENS)]


class Layer(NamedTuple):
    qkv: torch.Tensor
    out: torch.Tensor
    up: torch.Tensor
    down: torch.Tensor


class Model:
    """A small transformer, whose weights are the same in every process."""

    def __init__(self) -> None:
        generator = torch.Generator().manual_seed(1)

        def weights(rows: int, columns: int) -> torch.Tensor:
            return torch.randn(rows, columns, generator=generator) * 2 / rows**0.5

        self.tokens = weights(VOCABULARY, WIDTH)
        self.positions = weights(PAGES * PAGE_TOKENS, WIDTH)
        self.head = weights(WIDTH, VOCABULARY)
        shapes = (WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)
        self.layers = [Layer(*(weights(*shape) for shape in shapes)) for _ in range(LAYERS)]

    def next_token(self, tokens: list[int], start: int, cache: Cache, pages: list[int]) -> int:
        """Add `tokens` to the cache at position `start`, and predict the one that follows."""
        seen = torch.arange(start + len(tokens))
        page, slot = torch.tensor(pages)[seen // PAGE_TOKENS], seen % PAGE_TOKENS
        causal = seen[start:, None] >= seen
        state = self.tokens[tokens] + self.positions[seen[start:]]
        for layer, cached in zip(self.layers, cache.layers):
            qkv = (functional.layer_norm(state, [WIDTH]) @ layer.qkv).unflatten(1, (3, WIDTH))
            cached[page[start:], slot[start:]] = qkv[:, 1:].bfloat16()
            parts = qkv[:, 0], *cached[page, slot].float().unbind(1)
            query, keys, values = (part.unflatten(1, (HEADS, -1)).transpose(0, 1) for part in parts)
            attended = functional.scaled_dot_product_attention(query, keys, values, causal)
            state = state + attended.transpose(0, 1).flatten(1) @ layer.out
            state = state + functional.gelu(functional.layer_norm(state, [WIDTH]) @ layer.up) @ layer.down
        return int((state[-1] @ self.head).argmax())

    def decode(self, first: int, start: int, cache: Cache, pages: list[int]) -> list[int]:
        tokens = [first]
        for position in range(start, start + NEW_TOKENS - 1):
            tokens.append(self.next_token(tokens[-1:], position, cache, pages))
        return tokens


def run_prefiller(model: Model, decoder: weft.Endpoint) -> None:
    cache = Cache(seed=0)
    layers = [decoder.transport.register(layer) for layer in cache.layers]
    keys = decoder.unpack_keys(decoder.recv().wait(TIMEOUT).bytes)
    puts = []
    while (request := decoder.recv().wait(TIMEOUT)).bytes:
        prompt, theirs = json.loads(request.bytes)
        mine = cache.reserve(len(prompt))
        first = model.next_token(prompt, 0, cache, mine)
        # The pages move while the next prompt is computed.
        notice = weft.Notice(request.tag, struct.pack("<I", first))
        puts.append(decoder.put_pages(layers, mine, keys, theirs[: len(mine)], size=cache.page_size, notice=notice))
    for put in puts:
        put.wait(TIMEOUT)


def run_decoder(model: Model, prefiller: weft.Endpoint) -> None:
    cache = Cache(seed=1)
    layers = [prefiller.transport.register(layer, weft.Access.WRITE) for layer in cache.layers]
    prefiller.send(weft.pack_keys(layers))
    prompts = [list(random.Random(length).randbytes(length)) for length in (5, 24, 61)]
    tables = [cache.reserve(len(prompt) + NEW_TOKENS) for prompt in prompts]
    for number, request in enumerate(zip(prompts, tables)):
        prefiller.send(json.dumps(request).encode(), tag=number)
    prefiller.send(b"")

    for _ in prompts:
        notice = prefiller.recv().wait(TIMEOUT)
        prompt, (first,) = prompts[notice.tag], struct.unpack("<I", notice.bytes)
        tokens = model.decode(first, len(prompt), cache, tables[notice.tag])

        alone = Cache(seed=2)
        pages = alone.reserve(len(prompt) + NEW_TOKENS)
        expected = model.decode(model.next_token(prompt, 0, alone, pages), len(prompt), alone, pages)
        if tokens != expected:
            raise SystemExit(f"request {notice.tag} gave {tokens}, but one process gives {expected}")
        print(f"request {notice.tag}: as in one process: {tokens}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Prefill on rank 0, and decode on rank 1.")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--interfaces", help="those that Weft may use, with commas (default: all)")
    flags = parser.parse_args()
    torch.set_num_threads(1)  # Sums are then added in the same order everywhere.
    with weft.create_transport(flags.backend, interfaces=flags.interfaces) as transport:
        with weft.join_from_environment(transport.create_worker(), timeout=TIMEOUT) as group:
            if group.size != 2:
                raise SystemExit("this takes two processes")
            run = run_prefiller if group.rank == 0 else run_decoder
            run(Model(), group[1 - group.rank])
            group.barrier(TIMEOUT).wait()


if __name__ == "__main__":
    main()
