"""The manifests and the asset graph, against a real API server and PostgreSQL. No image is built and no pod runs."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import duckdb
import pytest

from tokext_assets.pipeline.registry import warehouse_of
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.trees import merged
from tokext_assets.utils.yaml_files import dump_yaml, read_yaml
from tokext_assets_tests.defs.cluster import PROGRAMS, api_server, kubelet, postgres
from tokext_assets_tests.defs.servers import finished_backfill, free_port, partition_keys, running, runs, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason=f"needs {', '.join(PROGRAMS)} on PATH"),
]

MANIFESTS = Path(__file__).parents[2] / "deploy/kubernetes"
GPU_STEPS = {"resized_checkpoint", "bpb_report", "ability_report"}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as admin:
        admin("apply", "--kustomize", MANIFESTS, "--validate=strict", "--warnings-as-errors")
        admin("create", "serviceaccount", "default")  # A controller's job, and none runs.
        yield admin


def admitted(kubectl, template):
    """Whether the namespace's security policy would let the pod in."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": template["spec"]}
    return kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(pod))


def test_the_manifests_expose_nothing_and_grant_little(kubectl):
    deployments = kubectl.items("deployments")
    assert {item["metadata"]["name"] for item in deployments} == {"tokext-webserver", "tokext-daemon"}
    for item in deployments:
        assert admitted(kubectl, item["spec"]["template"])
        assert item["spec"]["template"]["spec"]["containers"][0]["image"] == "tokext:cpu"
    assert [(s["metadata"]["name"], s["spec"]["type"]) for s in kubectl.items("services")] == [
        ("tokext-postgres", "ClusterIP")
    ]
    assert not kubectl.items("secrets") and not kubectl.items("ingresses")

    def may(account, *action):
        return kubectl.attempt("auth", "can-i", *action, "--as", f"system:serviceaccount:tokext:{account}").stdout

    assert may("tokext-launcher", "create", "jobs") == "yes\n"
    assert (
        may("tokext-launcher", "create", "jobs", "-n", "default") == may("tokext-launcher", "get", "secrets") == "no\n"
    )
    assert may("tokext-step", "create", "jobs") == may("tokext-step", "list", "pods") == "no\n"


def test_the_dask_manifests_are_valid_and_their_pods_are_admitted(kubectl):
    manifests = MANIFESTS.parent / "dask/kubernetes.yaml"
    found = json.loads(kubectl("apply", "-f", manifests, "--dry-run=server", "--validate=strict", "-o", "json"))
    pods = [item["spec"]["template"] for item in found["items"] if item["kind"] == "Deployment"]
    assert len(pods) == 2 and all(admitted(kubectl, pod) for pod in pods)


def test_a_submitted_backfill_runs_a_pod_a_step_with_gpus_only_where_needed(kubectl, project, tokext, refusal):
    port, password, token = free_port(), secrets.token_hex(), "hf_" + secrets.token_hex(17)
    url, home = f"http://127.0.0.1:{port}", project / "dagster"
    init = {"method": "calibrated", "calibrated": {"tokens": 800, "reference_tokens": 400}}
    large = {"method": "add", "init": init, "resources": {"gpus": 2}}
    own = {"profiles": {"cluster": {"url": url}}, "recipes": {"large": large}}
    settings = merged(merged(read_yaml(MANIFESTS / "tokext.yaml"), read_yaml(project / "tokext.yaml")), own)
    (project / "tokext.yaml").write_text(dump_yaml(settings))
    environment = os.environ | {
        "DAGSTER_HOME": str(home),
        "DAGSTER_PG_PASSWORD": password,
        "HF_TOKEN": token,
        "TOKEXT_IMAGE": "tokext:cpu",
        "TOKEXT_PROFILE": "cluster",
        "TOKEXT_PROJECT": str(project),
    }

    with ExitStack() as stack:
        database = {"hostname": "127.0.0.1", "port": stack.enter_context(postgres(password))}
        launcher = {
            "load_incluster_config": False,
            "kubeconfig_file": str(kubectl.as_account("tokext-launcher").config),
        }
        here = {
            "storage": {"postgres": {"postgres_db": database}},
            "run_launcher": {"config": launcher},
            "local_artifact_storage": {"config": {"base_dir": str(home)}},
        }
        home.mkdir()
        (home / "dagster.yaml").write_text(
            dump_yaml(merged(read_yaml(MANIFESTS / "dagster.yaml", as_text=False), here))
        )
        workspace, scripts = ["--workspace", MANIFESTS / "workspace.yaml"], Path(sys.executable).parent
        stack.enter_context(kubelet(kubectl, environment))
        webserver = [scripts / "dagster-webserver", "--host", "127.0.0.1", "--port", port, *workspace]
        stack.enter_context(running(webserver, env=environment))
        wait_for(lambda: partition_keys(url, "language") == [])
        stack.enter_context(running([scripts / "dagster-daemon", "run", *workspace], env=environment))
        wait_for(lambda: "hindi|large" in partition_keys(url, "bpb_report"))

        assert "unknown language 'klingon'" in refusal("run", "klingon", "--profile", "cluster")
        printed = tokext("run", "hindi", "--profile", "cluster", "--method", "large", extension_size=70).out
        assert finished_backfill(url, printed.strip().rpartition("/")[2]) == "COMPLETED_SUCCESS"
        assert not (project / ".tokext/warehouse.duckdb").exists() or "compare_language" in str(runs(url))
        warehouse = warehouse_of(project / ".tokext")
        wait_for(lambda: warehouse.current() and (project / ".tokext/reports/hindi.html").is_file(), 300)
        jobs = kubectl.items("jobs")
        printed = tokext("run", "hindi", "--profile", "cluster", "--method", "large", extension_size=70).out
        assert finished_backfill(url, printed.strip().rpartition("/")[2]) == "COMPLETED_SUCCESS"
        first = {job["metadata"]["name"] for job in jobs}
        again = [job for job in kubectl.items("jobs") if job["metadata"]["name"] not in first]
        listed = tokext("run", "hindi", "--profile", "cluster", "--dry-run").out
        assert "large" in listed and "expand" not in listed
        dump = ["pg_dump", "-h", "127.0.0.1", "-p", str(database["port"]), "-U", "dagster"]
        stored = subprocess.check_output(dump, env=os.environ | {"PGPASSWORD": password}, text=True)

    assert Results(project / ".tokext").arms() == [("hindi", "large")]
    with duckdb.connect(project / ".tokext/warehouse.duckdb", read_only=True) as warehouse:
        assert warehouse.sql("select max(tokens_spliced), count(bpb) > 0 from fertility, bpb").fetchall() == [
            (70, True)
        ]
    assert {job["metadata"]["labels"].get("dagster/op") for job in again} >= GPU_STEPS
    assert "nvidia.com/gpu" not in json.dumps(again), "a cache hit started a GPU pod"
    assert "bpb_report" in stored and all(secret not in stored + json.dumps(jobs) for secret in (password, token))

    pods = {job["metadata"]["labels"].get("dagster/op", "the run"): job["spec"]["template"] for job in jobs}
    assert pods.keys() >= {"the run", "checks_of_arm", "corpus", "extended_tokenizer", "fertility_report", *GPU_STEPS}
    for step, template in pods.items():
        spec, container = template["spec"], template["spec"]["containers"][0]
        found = (container["resources"]["limits"].get("nvidia.com/gpu"), container["image"], "tolerations" in spec)
        assert found == (("2", "tokext:cuda", True) if step in GPU_STEPS else (None, "tokext:cpu", False)), step
        assert spec["serviceAccountName"] == ("tokext-launcher" if step == "the run" else "tokext-step")
        assert template["metadata"]["labels"]["tokext/database-client"] == "true" and admitted(kubectl, template)
