"""Dagster's `k8s_job_executor`, with each step's pod fitted to the profile and to the run's recipe.

Op tags are fixed when the code loads, and a backfill from the UI brings no run config, so neither could give one
recipe more GPUs than another. The pods are therefore worked out when a run starts.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import dagster as dg
from dagster_k8s import k8s_job_executor

from tokext_assets.config.execution import Pod
from tokext_assets.config.spec import Spec
from tokext_assets.defs.resources import ProjectResource
from tokext_assets.defs.run_settings import ArmSettings
from tokext_assets.pipeline.plan import stages_with_gpu_work
from tokext_assets.pipeline.registry import all_stages, model_step_of
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.trees import Tree, merged


def step_pods(resource: ProjectResource, spec: Spec | None, steps: Sequence[str]) -> dict[str, Tree]:
    """A step gets GPUs only if its stage has a model to run."""
    profile = resource.open().profile()
    named = {stage: resource.named(step) for stage in all_stages() if (step := model_step_of(stage))}
    pods = dict.fromkeys(steps, _pod(profile.cpu_steps, None, {}))
    if spec:
        gpus, memory_gb = spec.recipe.resources.gpus, spec.recipe.resources.memory_gb
        pod = _pod(profile.gpu_steps if gpus else profile.cpu_steps, memory_gb, {profile.gpu_steps.resource: gpus})
        # A team's own corpus may be rewritten in this very run, so what is stored says nothing.
        stages = [stage for stage in named if named[stage] in steps]
        working = stages_with_gpu_work(resource.open().home, spec, stages, may_reuse=not resource.corpora)
        pods |= {named[stage]: pod for stage in working}
    return pods


def _pod(pod: Pod, memory_gb: float | None, gpus: dict[str, int]) -> Tree:
    limits = {"memory": f"{round(1000 * (memory_gb or pod.memory_gb))}M"} | {
        name: str(count) for name, count in gpus.items() if count
    }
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
    def __init__(self, project: ProjectResource, context: dg.InitExecutorContext) -> None:
        self.project, self.context = project, context

    @cached_property
    def retries(self) -> Any:
        return self._with_pods({}).retries

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        run, spec = plan_context.dagster_run, None
        if "|" in run.tags.get("dagster/partition", ""):
            config = ((run.run_config.get("resources") or {}).get("settings") or {}).get("config") or {}
            with suppress(UserError):  # The first step reports it.
                spec = ArmSettings(**config).resolve(self.project.open(), run, {})
        pods = step_pods(self.project, spec, execution_plan.step_keys_to_execute)
        return self._with_pods(pods).execute(plan_context, execution_plan)

    def _with_pods(self, pods: Tree) -> dg.Executor:
        given, create = self.context, k8s_job_executor.executor_creation_fn
        assert create
        config = merged({"per_step_k8s_config": pods}, given.executor_config)
        return create(dg.InitExecutorContext(given.job, given.executor_def, config, given.instance))


def executor_of(project: ProjectResource) -> dg.ExecutorDefinition:
    schema, requirements = k8s_job_executor.config_schema.as_field(), dg.multiple_process_executor_requirements()
    return dg.ExecutorDefinition(k8s_job_executor.name, schema, requirements, partial(_FittedPods, project))
