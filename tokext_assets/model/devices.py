"""Which devices there are, and the dtype that suits them. PyTorch is imported only where one is asked about."""

import gc
import sys
from pathlib import Path

from tokext_assets.config.hardware import Hardware
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.system import usable_memory

_DRIVER_NODES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
"""NVIDIA's, AMD's, and that of WSL."""


def gpu_indices(device: str) -> list[int]:
    if device == "cuda":
        import torch

        return list(range(torch.cuda.device_count()))
    return sorted({int(index) for index in device.partition(":")[2].split(",") if index})


def memory_of(device: str) -> int:
    """In bytes, of all its GPUs together."""
    import torch

    return sum(torch.cuda.get_device_properties(index).total_memory for index in gpu_indices(device)) or usable_memory()


def gpu_uuids(device: str) -> list[str]:
    return [visible_gpus()[index] for index in gpu_indices(device)]


def release_models() -> None:
    """Frees the memory of those that nothing refers to any more."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def resolve_hardware(hardware: Hardware) -> tuple[str, str]:
    """The device and dtype. On a CPU that lacks it, bfloat16 is many times slower than float32."""
    import torch

    device = hardware.device
    if device in (None, "auto"):
        device = "cuda" if torch.cuda.is_available() else "cpu"
    assert device
    if device.startswith("cuda") and max(gpu_indices(device), default=0) >= torch.cuda.device_count():
        raise UserError(f"device={device} was asked for, but PyTorch sees no such GPU. Set device=cpu, or unset it.")
    fast_bfloat16 = device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
    return device, hardware.dtype or ("bfloat16" if fast_bfloat16 else "float32")


def visible_gpus() -> list[str]:
    """UUIDs, by index: processes with different CUDA_VISIBLE_DEVICES number the same GPU differently."""
    import torch

    return [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]


def gpu_dtype() -> str | None:
    """The dtype of forward passes on this machine's GPUs; None if it has none."""
    # Importing PyTorch takes seconds, which `status` should not pay on a machine that has no driver.
    if "torch" not in sys.modules and not any(Path(node).exists() for node in _DRIVER_NODES):
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
