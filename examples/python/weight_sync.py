"""Weight sync: a trainer broadcasts its state_dict into each worker's own tensors, in place.

    torchrun --nnodes=1 --nproc-per-node=4 examples/python/weight_sync.py

After each step of training, every rank must give the same output for the same input.
"""

import argparse

import torch

import weft

TRAINER, STEPS, TIMEOUT = 0, 3, 120


def make_model() -> torch.nn.Module:
    layers = torch.nn.Linear(256, 1024), torch.nn.BatchNorm1d(1024), torch.nn.GELU(), torch.nn.Linear(1024, 16)
    return torch.nn.Sequential(*layers).bfloat16()


def train(model: torch.nn.Module) -> None:
    model.train()
    model.zero_grad()
    model(torch.randn(32, 256).bfloat16()).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.5 * parameter.grad


def outputs(group: weft.Group, model: torch.nn.Module) -> list[bytes]:
    """What each rank's model makes of one input."""
    probe = torch.linspace(-1, 1, 256).bfloat16()[None]
    return group.all_gather(model.eval()(probe), TIMEOUT).wait()


def run(group: weft.Group) -> None:
    torch.manual_seed(group.rank)
    model = make_model()
    # A state_dict's tensors share the model's memory. Registering is slow, so it is done once.
    weights = [group.transport.register(tensor) for tensor in model.state_dict().values()]

    for step in range(STEPS):
        if group.rank == TRAINER:
            train(model)
        before = outputs(group, model)
        for weight in weights:
            group.broadcast(TRAINER, weight, TIMEOUT).wait()
        if before.count(before[TRAINER]) != 1 or set(outputs(group, model)) != {before[TRAINER]}:
            raise SystemExit(f"step {step}: the workers do not follow the trainer")
        if group.rank == TRAINER:
            size = sum(weight.size for weight in weights)
            print(f"step {step}: {group.size - 1} workers have {len(weights)} tensors, {size} bytes", flush=True)
    group.barrier(TIMEOUT).wait()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train on rank 0, and broadcast the weights to the other ranks.")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--interfaces", help="those that Weft may use, with commas (default: all)")
    flags = parser.parse_args()
    torch.set_num_threads(1)  # Sums are then added in the same order everywhere.
    with weft.create_transport(flags.backend, interfaces=flags.interfaces) as transport:
        with weft.join_from_environment(transport.create_worker(), timeout=TIMEOUT) as group:
            run(group)


if __name__ == "__main__":
    main()
