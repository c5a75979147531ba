"""Dagster's `k8s_job_executor`, with each step's pod fitted to the profile and to the run's recipe.

Op tags are fixed when the code loads, and a backfill from the UI brings no run config, so neither could give one
recipe more GPUs than another. The pods are therefore worked out when a run starts.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg
from dagster._core.execution.retries import RetryMode
from dagster_k8s import k8s_job_executor

from tokext_assets.config.execution import ExecutionProfile, Pod, Resources
from tokext_assets.config.loading import Tree, merged
from tokext_assets.config.project import Project
from tokext_assets.errors import UserError
from tokext_assets.pipeline.arm import Arm

GPU_STEPS = ("resized_checkpoint", "bpb_report")


def step_pod(profile: ExecutionProfile, resources: Resources, step: str) -> Tree:
    if step not in GPU_STEPS:
        return _pod(profile.cpu_steps, None, {})
    if not resources.gpus:
        return _pod(profile.cpu_steps, resources.memory_gb, {})
    return _pod(profile.gpu_steps, resources.memory_gb, {profile.gpu_steps.resource: str(resources.gpus)})


def _pod(pod: Pod, memory_gb: float | None, gpus: dict[str, str]) -> Tree:
    limits = {"memory": f"{round(1000 * (memory_gb or pod.memory_gb))}M", **gpus}
    container = {"resources": {"requests": limits | {"cpu": f"{pod.cores:g}"}, "limits": limits}, "image": pod.image}
    spec = {
        "node_selector": pod.node_selector,
        "tolerations": pod.tolerations,
        "service_account_name": pod.service_account,
    }
    return {
        "container_config": {key: value for key, value in container.items() if value},
        # Only the pod that launches steps talks to the API server.
        "pod_spec_config": {key: value for key, value in spec.items() if value}
        | {"automount_service_account_token": False},
    }


class _FittedPods(dg.Executor):
    def __init__(self, context: dg.InitExecutorContext) -> None:
        self.context = context

    @property
    def retries(self) -> RetryMode:
        return RetryMode.ENABLED

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        project, resources = Project.here(), Resources()
        language, _, method = plan_context.dagster_run.tags.get("dagster/partition", "").partition("|")
        if method:
            with suppress(UserError):  # The first step reports it.
                resources = Arm(project, language, method).recipe.resources
        pods = {key: step_pod(project.profile(), resources, key) for key in execution_plan.step_keys_to_execute}
        config = merged({"per_step_k8s_config": pods}, self.context.executor_config)
        create = k8s_job_executor.executor_creation_fn
        assert create
        return create(self.context._replace(executor_config=config)).execute(plan_context, execution_plan)


executor = dg.ExecutorDefinition(
    k8s_job_executor.name,
    k8s_job_executor.config_schema.as_field(),
    dg.multiple_process_executor_requirements(),
    _FittedPods,
)
