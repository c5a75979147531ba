"""Where a model runs, and in which precision."""

from typing import Annotated, Literal

from pydantic import Field

from tokext_assets.config.settings import Settings
from tokext_assets.config.sources import AnyCase

Device = Annotated[str, AnyCase, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+(,\d+)*)?)$")]
Dtype = Annotated[Literal["bfloat16", "float16", "float32"], AnyCase]


class Hardware(Settings):
    dtype: Dtype | None = Field(
        None,
        description="Of forward passes. Unset: the recipe's; else bfloat16 on a GPU that has it, or in `adapt` on a "
        "CPU that has it; else float32.",
    )
    device: Device | None = Field(
        None,
        description="`cpu`, `cuda:N`, `cuda:N,M`, or `cuda` for all GPUs. Unset: the recipe's, or else any GPUs.",
    )

    @property
    def runs_the_base(self) -> bool:
        return True

    @property
    def takes_a_device(self) -> bool:
        return self.runs_the_base
