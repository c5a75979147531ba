"""Dagster's `k8s_job_executor`, with each step's pod fitted to the profile and to the run's recipe.

Op tags are fixed when the code loads, and a backfill from the UI brings no run config, so neither could give one
recipe more GPUs than another. The pods are therefore worked out when a run starts.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import dagster as dg
from dagster._core.execution.retries import RetryMode
from dagster_k8s import k8s_job_executor

from tokext_assets.config.execution import ExecutionProfile, Pod
from tokext_assets.config.project import Project
from tokext_assets.config.spec import Spec
from tokext_assets.defs.run_settings import BUILD_RECIPES, TRY_ARM, spec_of
from tokext_assets.pipeline.plan import needs_device
from tokext_assets.pipeline.registry import all_stages, stages_for
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.trees import Tree, merged


def step_pods(profile: ExecutionProfile, spec: Spec | None, steps: Sequence[str]) -> dict[str, Tree]:
    """A step gets GPUs if it will run a stage that declares hardware: its own, or an ancestor that has no step."""
    pods, stages = {}, {stage.asset: stage.with_ancestors(spec.recipe if spec else None) for stage in all_stages()}
    stages[TRY_ARM] = stages[BUILD_RECIPES] = stages_for(spec.recipe) if spec else []
    for step in steps:
        own = [stage for stage in stages.get(step, ()) if stage.asset == step or stage.asset not in steps]
        if not (spec and needs_device(Project.here().home, spec, own)):
            pods[step] = _pod(profile.cpu_steps, None, {})
        elif gpus := spec.recipe.resources.gpus:
            pods[step] = _pod(
                profile.gpu_steps, spec.recipe.resources.memory_gb, {profile.gpu_steps.resource: str(gpus)}
            )
        else:
            pods[step] = _pod(profile.cpu_steps, spec.recipe.resources.memory_gb, {})
    return pods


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
        spec, steps = None, execution_plan.step_keys_to_execute
        if {TRY_ARM, BUILD_RECIPES, *(stage.asset for stage in all_stages())} & set(steps):
            with suppress(UserError):  # The first step reports it.
                spec = spec_of(plan_context.instance, plan_context.dagster_run.run_id)
        pods = step_pods(Project.here().profile(), spec, steps)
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
