"""A causal language model split at its output head, so that no caller holds a whole tensor of logits."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tokext_assets.config.hardware import Hardware
from tokext_assets.model.devices import gpu_indices, memory_of, resolve_hardware
from tokext_assets.model.loading import NO_HUB_KERNELS, auto_class, context_length, read_config, unloadable
from tokext_assets.model.precision import TOLERATED_NATS, nats_lost
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.model_files import weight_shards
from tokext_assets.utils.notices import warn
from tokext_assets.utils.system import CORES

FLOAT32_SHARE = 0.7
"""Of the memory, the most that weights in float32 may take."""
CPU_LOGITS_AT_ONCE = 7 << 20
"""Just under the 32 MiB above which glibc gets fresh pages from the system for every tensor."""
GPU_LOGITS_AT_ONCE = 1 << 26
CONTENDERS = 256
"""All that is ever sampled from is among so many of the likeliest tokens in half precision."""
CPU_TOKENS_AT_ONCE, GPU_TOKENS_AT_ONCE = 384, 12_288
ACTIVATIONS_PER_LAYER, _LOGIT_BYTES = 40, 1 << 20
"""For each token: about so many vectors of the model's width, and room for a quarter of a million logits."""


def _placement(device: str) -> dict[str, Any]:
    if "," in device:  # Accelerate uses only the devices that have a budget.
        free = {index: torch.cuda.mem_get_info(index)[0] for index in gpu_indices(device)}
        return {"device_map": "auto", "max_memory": free}
    return {"device_map": {"cuda": "auto", "cpu": None}.get(device, device)}


def _compact(states: Tensor) -> Tensor:
    """Given a slice of the states, PyTorch copies the head's weight for each sequence. `contiguous` would leave the
    slice of a single sequence as it is."""
    return states.clone(memory_format=torch.contiguous_format)


def batch_that_fits(spare_bytes: int, layers: int, width: int) -> int:
    """Tokens, within half the memory. It goes in doublings, so that a little more or less memory changes no result."""
    fitting = spare_bytes // 2 // (4 * ACTIVATIONS_PER_LAYER * layers * width + _LOGIT_BYTES)
    return min(GPU_TOKENS_AT_ONCE, CPU_TOKENS_AT_ONCE << max(0, (fitting // CPU_TOKENS_AT_ONCE).bit_length() - 1))


@dataclass
class CausalLM:
    model: Any
    dtype: str
    scale: float = 1.0
    softcap: float | None = None

    @classmethod
    def load(cls, folder: Path, hardware: Hardware, trust_remote_code: bool) -> "CausalLM":
        device, dtype = resolve_hardware(hardware)
        weight_shards(folder)
        config = read_config(folder, trust_remote_code)
        try:
            model, loading = auto_class(config).from_pretrained(
                folder,
                dtype=getattr(torch, dtype),
                trust_remote_code=trust_remote_code,
                output_loading_info=True,
                **NO_HUB_KERNELS,
                **_placement(device),
            )
        except Exception as error:
            raise unloadable(folder, error) from error
        if missing := sorted(loading["missing_keys"]):  # Transformers would fill them with random numbers.
            raise UserError(f"{folder} lacks the weights {', '.join(missing[:5])}. Copy or save the model again.")
        if any(parameter.is_meta for parameter in model.parameters()):
            raise UserError(f"{folder} does not fit the GPUs in {dtype}. Use more GPUs, a smaller dtype or device=cpu.")
        torch.set_num_threads(min(torch.get_num_threads(), CORES))  # PyTorch does not see a container's limit.
        loaded = cls(model.eval().requires_grad_(False), dtype)
        loaded._learn_head(folder)
        if dtype != "float32" and loaded._needs_float32(folder, device):
            del model, loaded
            return cls.load(folder, hardware.model_copy(update={"dtype": "float32"}), trust_remote_code)
        return loaded

    def _needs_float32(self, folder: Path, device: str) -> bool:
        lost = nats_lost(lambda ids: self.logits(self.hidden(ids)), len(self.head.weight))
        if lost is None or lost <= TOLERATED_NATS:
            return False
        finding, needed = f"{folder} loses {lost:.2f} nats per token in {self.dtype}", 4 * self.model.num_parameters()
        if needed > FLOAT32_SHARE * (memory := memory_of(device)):
            raise UserError(
                f"{finding}, which would skew every figure. In float32 its weights take {needed / 1e9:,.0f} GB, and "
                f"device={device} has {memory / 1e9:,.0f} GB. Use more GPUs (resources.gpus), or set "
                "dtype=float32 to try."
            )
        warn(f"{finding}, so it runs in float32.")
        return True

    @property
    def head(self) -> Any:
        return self.model.get_output_embeddings()

    @cached_property
    def head_weight(self) -> Tensor:
        """In float32. Logits may be near 1,000, where neighbouring values of bfloat16 are 4 apart."""
        return self.head.weight.detach().float()

    @cached_property
    def context_length(self) -> int:
        return context_length(self.model.config) or sys.maxsize

    @contextmanager
    def float32_head(self, only_the_likeliest: bool = False) -> Iterator[None]:
        """For code that calls the whole model, such as Transformers' `generate`. Generating needs few logits."""

        def widened(_head: Any, arguments: tuple[Tensor, ...], rough: Tensor) -> Tensor:
            if not only_the_likeliest:
                return self._products(arguments[0])
            ids = rough.topk(min(CONTENDERS, rough.shape[-1])).indices
            exact = (self.head.weight[ids].float() @ arguments[0].float()[..., None])[..., 0]
            exact += 0 if self.head.bias is None else self.head.bias[ids].float()
            return torch.full_like(rough, -torch.inf, dtype=torch.float32).scatter_(-1, ids, exact)

        with ExitStack() as hooks:
            hooks.enter_context(self.head.register_forward_pre_hook(lambda _, arguments: _compact(arguments[0])))
            if self.dtype != "float32":
                hooks.enter_context(self.head.register_forward_hook(widened))
            yield

    def hidden(self, ids: Tensor) -> Tensor:
        """What the head is given. Padding on the right needs no mask: no earlier position sees it."""
        return self._forward(ids)[0]

    def layers(self, ids: Tensor, depths: Sequence[float], **options: Any) -> list[Tensor]:
        """In float32: the states at these shares of the model's depth, where it shows them, and last `hidden`."""
        hidden, output = self._forward(ids, **options, **{"output_hidden_states": True} if depths else {})
        states = [s for s in getattr(output, "hidden_states", None) or () if s.shape[:-1] == ids.shape][1:]
        chosen = [states[max(0, int(depth * len(states)) - 1)] for depth in depths if states]
        return [state.to(hidden.device).float() for state in (*chosen, hidden)]

    def logits(self, hidden: Tensor) -> Tensor:
        return self.finish(self._products(hidden))

    def _products(self, hidden: Tensor) -> Tensor:
        bias = None if self.head.bias is None else self.head.bias.float()
        with torch.autocast(hidden.device.type, enabled=False):
            return torch.nn.functional.linear(hidden.float(), self.head_weight, bias)

    def finish(self, products: Tensor) -> Tensor:
        """What the architecture does to the head's output: Cohere and Granite scale it, and Gemma 2 caps it."""
        scaled = products if self.scale == 1 else products * self.scale
        return torch.tanh(scaled / self.softcap) * self.softcap if self.softcap else scaled

    @property
    def positions_at_once(self) -> int:
        weight = self.head.weight
        return max(1, (CPU_LOGITS_AT_ONCE if weight.is_cpu else GPU_LOGITS_AT_ONCE) // len(weight))

    def tokens_at_once(self, training: bool) -> int:
        """A CPU is busy with a few hundred tokens. A GPU wants thousands, where its memory allows."""
        device = self.head.weight.device
        if device.type != "cuda":
            return CPU_TOKENS_AT_ONCE * (1 if training else 2)
        config = self.model.config.get_text_config()
        layers = getattr(config, "num_hidden_layers", 32) if training else 1
        spare = torch.cuda.get_device_properties(device).total_memory - torch.cuda.memory_allocated(device)
        return batch_that_fits(spare, layers, self.head.weight.shape[1])

    def tokens_to_train(self) -> int:
        """In one pass, where a step may take several."""
        return self.tokens_at_once(training=self.head.weight.is_cuda)

    def _forward(self, ids: Tensor, **options: Any) -> tuple[Tensor, Any]:
        """The hidden states, and the model's own output, which has logits only for the first position."""
        seen: list[Tensor] = []

        def intercept(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
            seen.append(arguments[0])
            return _compact(arguments[0][:, :1])

        with self.head.register_forward_pre_hook(intercept):
            ids = ids.to(self.model.get_input_embeddings().weight.device)
            output = self.model(input_ids=ids, use_cache=False, **options)
        if not seen:
            raise UserError(f"{type(self.model).__name__} does not call its output head, so tokext cannot score it.")
        return seen[0].to(self.head.weight.device), output

    def _learn_head(self, folder: Path) -> None:
        self.softcap = getattr(self.model.config.get_text_config(), "final_logit_softcapping", None)
        hidden, output = self._forward(torch.tensor([[1, 2]]))
        products = self.head(hidden[:, :1]).float().flatten()
        expected = output.logits.float().flatten().to(products.device)
        if not expected.isfinite().all():
            raise UserError(f"{folder} gives logits that are not finite in {self.dtype}. Try dtype=float32.")
        if not isinstance(self.head, torch.nn.Linear) or type(self.head).forward is not torch.nn.Linear.forward:
            raise UserError(f"the output head of {folder} is not a plain linear layer, so tokext cannot score it.")
        if products.shape == expected.shape and not self.softcap and not torch.equal(products, expected):
            self.scale = float(products @ expected / (products @ products))
        tolerance = 0.02 * float(expected.abs().max())
        if products.shape != expected.shape or not torch.allclose(self.finish(products), expected, 0, tolerance):
            raise UserError(f"{folder} changes its logits after the output head in a way that tokext does not know.")
