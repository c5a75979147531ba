"""One process's place among those that train together, through PyTorch's own DDP and FSDP."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tokext_assets.config.training import AdaptSettings
from tokext_assets.model.devices import gpu_indices
from tokext_assets.training.backbone import layers_of
from tokext_assets.training.losses import Objective

T = TypeVar("T")


@dataclass
class ProcessGroup:
    device: str
    rank: int = 0
    size: int = 1
    shards: bool = False

    @classmethod
    @contextmanager
    def joined(cls, settings: AdaptSettings, meeting: Path, leased: bool) -> Iterator["ProcessGroup"]:
        """In a process that torchrun started. Only on the step's own node were the GPUs `leased`, by their indices."""
        device, (local, rank, size) = "cpu", (int(os.environ[name]) for name in ("LOCAL_RANK", "RANK", "WORLD_SIZE"))
        if gpus := gpu_indices(settings.device or "cpu"):
            torch.cuda.set_device(device := f"cuda:{gpus[local] if leased else local}")
        store = dist.FileStore(str(meeting), size)
        dist.init_process_group("nccl" if gpus else "gloo", store=store, rank=rank, world_size=size)
        yield cls(device, rank, size, settings.parallel == "fsdp")
        dist.destroy_process_group()

    def spread(self, objective: Objective) -> Any:
        """Returns what to call for a forward pass."""
        model = objective.model
        if self.shards:
            from torch.distributed.fsdp import fully_shard

            # Each layer alone: the teacher shares the frozen ones, and the loss reads the head outside any forward.
            mesh = dist.init_device_mesh(torch.device(self.device).type, (self.size,))
            for layer in dict.fromkeys(layer for each in model.backbone.models for layer in layers_of(each)):
                fully_shard(layer, mesh=mesh, reshard_after_forward=True)
        for module in (model, *model.backbone.models):
            module.to(self.device)
        if self.size == 1 or self.shards:
            return objective
        # A step may not reach every expert, or an encoder of images.
        return torch.nn.parallel.DistributedDataParallel(
            objective, broadcast_buffers=False, find_unused_parameters=True
        )

    def accumulating(self, forward: Any, is_last: bool) -> AbstractContextManager[object]:
        return nullcontext() if is_last or not hasattr(forward, "no_sync") else forward.no_sync()

    def average_unsharded(self, parameters: list[Tensor]) -> None:
        """What FSDP does not hold, it does not average either."""
        for parameter in parameters if self.shards else ():
            if not is_sharded(parameter):
                grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad = self.summed(grad).div_(self.size)

    def summed(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def largest(self, number: int) -> int:
        if self.size == 1:
            return number
        dist.all_reduce(tensor := torch.tensor(number, device=self.device), dist.ReduceOp.MAX)
        return int(tensor)

    def agreed(self, value: T) -> T:
        """The first process's. Clocks and rounding differ, and a process that alone took a branch would hang all."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values)
        return values[0]


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "full_tensor")


def whole(tensor: Any) -> Tensor:
    """Every process must ask."""
    return (tensor.full_tensor() if is_sharded(tensor) else tensor).detach()
