"""AdamW over the new embeddings and the backbone, each at its own rate and from its own phase on."""

from typing import Any

import torch
from torch import Tensor

from tokext_assets.training.model import ExtendedModel
from tokext_assets.training.presets import Preset
from tokext_assets.training.process_group import whole

WARM_UP_SHARE = 0.05


class Optimizer:
    def __init__(self, model: ExtendedModel, preset: Preset) -> None:
        rate, trained = model.settings.peak_backbone_rate, model.backbone.trained()
        embeddings = {name: p for name, p in model.embeddings.named_parameters() if p.requires_grad}
        groups: list[dict[str, Any]] = [
            {"params": [p], "peak": preset.rates[name], "starts_at": 0, "weight_decay": preset.decay * (name == "turn")}
            for name, p in embeddings.items()
        ]
        groups += [
            {"params": [trained[name] for name in group.names], "peak": rate, "starts_at": group.starts_at}
            for group in model.backbone.groups
        ]
        self.parameters: dict[str, Tensor] = {**{f"rows.{name}": p for name, p in embeddings.items()}, **trained}
        self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)
        for p in self.parameters.values():  # Now, so that a saved state has somewhere to be loaded into.
            count = torch.zeros((), device=p.device)
            self._adam.state[p] = {"step": count, "exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p)}

    def step(self, done: float) -> bool:
        """`done` is the share of the budget. False, with nothing changed, if a gradient is not finite."""
        norms = []
        for group in self._adam.param_groups:
            # A short warm-up, then a straight line to zero.
            since = done - group["starts_at"]
            group["lr"] = group["peak"] * min(0.1 + since / WARM_UP_SHARE, 1 - done) if since >= 0 else 0.0
            for p in group["params"]:  # Adam would skip it here, and not in a process that had a gradient of zeros.
                p.grad = torch.zeros_like(p) if p.grad is None else p.grad
            norms.append(whole(torch.nn.utils.clip_grad_norm_(group["params"], 1.0)))
        if finite := bool(torch.stack(norms).isfinite().all()):
            self._adam.step()
        self._adam.zero_grad()
        return finite

    def state(self) -> dict[str, Any]:
        """The tensors themselves, and no copies."""
        return {name: {"value": p.detach(), **self._adam.state[p]} for name, p in self.parameters.items()}
