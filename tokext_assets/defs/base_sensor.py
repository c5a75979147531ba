"""Redoes the arms that were built and that a change to their base made stale.

`AutomationCondition.eager()` would request every cell of the grid, built or not, so this keeps a cursor: for each
base, the signature that the last tick saw, and the version of it that each arm was last checked against.
"""

import json
import time
from typing import Any

import dagster as dg

from tokext_assets.defs.jobs import BaseConfig, arm_request, fingerprint_base, hash_base, run_arm
from tokext_assets.defs.partitions import is_partition
from tokext_assets.defs.resources import ProjectResource
from tokext_assets.defs.sensors import sensor
from tokext_assets.pipeline.base_watch import WatchedBase, arms_by_base
from tokext_assets.pipeline.state import States
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.fingerprints import fingerprint

FINGERPRINT_AGAIN_SECONDS = 1800
"""If the run that fingerprints a base fails or is killed, it is asked for again this often."""


@sensor(20, jobs=[fingerprint_base, run_arm])
def base_model_changed(context: dg.SensorEvaluationContext, tokext_project: ProjectResource) -> dg.SensorResult:
    """Redoes what an earlier base made, and judges trained models against the new one."""
    states, cursor = States(tokext_project.open()), json.loads(context.cursor or "{}")
    try:
        by_base = arms_by_base(states)
    except UserError as error:
        return dg.SensorResult(skip_reason=str(error))
    requests, waiting, memories = [], [], {}
    for name, arms in by_base.items():
        base = WatchedBase(states.project.home, name, any(arm.has_weights for arm in arms))
        memory = memories[name] = cursor.get(name, {})
        try:
            signature = base.signature()
        except (UserError, OSError) as error:
            memory.pop("seen", None)
            waiting.append(str(error))
            continue
        # A preallocated, half-written shard loads silently as zeros.
        settled, memory["seen"] = memory.get("seen") == signature, signature
        if not settled:
            waiting.append(f"{name} must look the same at the next tick.")
        elif not (found := base.fingerprints(signature)):
            requests.append(_fingerprinting(base, signature, memory))
        else:
            # An arm is looked at once for each version of what it needs, so a redo that fails is not asked for again.
            handled, memory["handled"] = memory.get("handled", {}), {}
            for arm in arms:
                key = f"{arm.language}|{arm.recipe_name}"
                needed = memory["handled"][key] = fingerprint(found if arm.has_weights else found["base_tokenizer"])
                is_news = handled.get(key) != needed and is_partition(context.instance, tokext_project, key)
                if is_news and (stages := arm.stages_to_redo(states)):
                    run_key = fingerprint(key, signature, [b.time for b in arm.builds.values()], handled.get(key))
                    requests.append(arm_request(tokext_project, key, stages, run_key))
    reason = None if requests else " ".join(waiting) or "No base has changed."
    return dg.SensorResult(requests, skip_reason=reason, cursor=json.dumps(memories))


def _fingerprinting(base: WatchedBase, signature: str, memory: dict[str, Any]) -> dg.RunRequest:
    asked_for, at = memory.get("asked", (None, 0))
    if asked_for != signature or time.time() - at > FINGERPRINT_AGAIN_SECONDS:
        memory["asked"] = [signature, time.time()]
    config = dg.RunConfig({hash_base.name: BaseConfig(base_model=base.name, with_weights=base.with_weights)})
    return dg.RunRequest(fingerprint(memory["asked"]), config, job_name=fingerprint_base.name)
