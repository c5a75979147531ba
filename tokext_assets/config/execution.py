"""Where steps run, and what they may use. None of it changes what is built."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from tokext_assets.config.settings import Settings
from tokext_assets.config.sources import AnyCase
from tokext_assets.utils.workers import Workers

LOCAL = "local"


class Resources(Settings):
    gpus: NonNegativeInt = Field(
        1, description="GPUs for each step that runs a model. 0 forces the CPU, even for a large model."
    )
    memory_gb: PositiveFloat | None = Field(None, description="Main memory for those steps. Unset: the profile's.")


class DaskSettings(Settings):
    scheduler: str | None = Field(
        None, description="A Dask cluster for the corpus work, such as `tcp://host:8786`. Unset: this machine."
    )
    workers: PositiveInt | None = Field(
        None, le=4096, description="Processes on this machine. Unset: one per core, or none for a small corpus."
    )

    def workers_in(self, scratch: Path | None) -> Workers:
        return Workers(self.scheduler, self.workers, scratch)


class Pod(Settings):
    cores: PositiveFloat = Field(2, description="CPU cores requested for each step.")
    memory_gb: PositiveFloat = Field(8, description="Memory requested for each step. It is also the limit.")
    image: str | None = Field(None, description="Unset: the run launcher's `job_image`.")
    node_selector: dict[str, str] = Field({}, description="As in a pod's spec.")
    tolerations: list[dict[str, Any]] = Field([], description="As in a pod's spec.")
    service_account: str | None = Field(None, description="Unset: the run launcher's.")

    @field_validator("tolerations")
    @classmethod
    def _seconds_are_numbers(cls, tolerations: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [
            {key: int(value) if value and key.lower().endswith("seconds") else value for key, value in each.items()}
            for each in tolerations
        ]


class GpuPod(Pod):
    resource: str = Field("nvidia.com/gpu", description="The name under which the cluster counts GPUs.")


class ExecutionProfile(Settings):
    executor: Annotated[Literal["local", "kubernetes"], AnyCase] = Field("local", description="Where steps run.")
    url: str | None = Field(
        None, pattern=r"^https?://\S+$", description="A deployed instance's UI, to which `run --profile` submits."
    )
    max_concurrent_runs: PositiveInt | None = Field(
        None, description="Arms built side by side on this machine. Unset: one for every 2 cores and 8 GB."
    )
    cpu_steps: Pod = Field(default_factory=Pod.model_construct)
    gpu_steps: GpuPod = Field(default_factory=GpuPod.model_construct)
