"""Where steps run, and what they may use. None of it changes what is built."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from tokext_assets.config.loading import Settings
from tokext_assets.config.sources import AnyCase

LOCAL = "local"


class Resources(Settings):
    gpus: NonNegativeInt = Field(
        1, description="For each step that runs a model. 0 insists on the CPU, however large the model."
    )
    memory_gb: PositiveFloat | None = Field(None, description="Main memory for those steps. Unset: the profile's.")


class Pod(Settings):
    cores: PositiveFloat = Field(2, description="Requested for each step.")
    memory_gb: PositiveFloat = Field(8, description="Requested for each step, and its limit.")
    image: str | None = Field(None, description="Unset: the run launcher's `job_image`.")
    node_selector: dict[str, str] = Field({}, description="As in a pod's spec.")
    tolerations: list[dict[str, Any]] = Field([], description="As in a pod's spec.")
    service_account: str | None = Field(None, description="Unset: the run launcher's.")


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
