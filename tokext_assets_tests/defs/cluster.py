"""A Kubernetes API server, its etcd, and PostgreSQL, on loopback; and a loop that stands in for the kubelet."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tokext_assets_tests.defs.servers import free_port, running, wait_for

PROGRAMS = ("etcd", "kube-apiserver", "kubectl", "initdb", "postgres", "createdb", "openssl")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Kubectl:
    def __init__(self, config, server, token):
        self.config, self.server = config, server
        cluster = {"server": server, "insecure-skip-tls-verify": True}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "tokext"}}],
            "current-context": "test",
        }
        config.write_text(json.dumps(content))

    def attempt(self, *arguments, stdin=None):
        command = ["kubectl", "--kubeconfig", self.config, "--cache-dir", self.config.parent / "cache", *arguments]
        return subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)

    def __call__(self, *arguments, stdin=None):
        done = self.attempt(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def items(self, kind):
        return json.loads(self("get", kind, "-o", "json"))["items"]

    def as_account(self, name):
        return Kubectl(self.config.with_name(name), self.server, self("create", "token", name).strip())


@contextmanager
def api_server(folder):
    client, peer, port, token = free_port(), free_port(), free_port(), secrets.token_hex()
    store, key = f"http://127.0.0.1:{client}", folder / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, **QUIET)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": f"http://127.0.0.1:{peer}",
    }
    server = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "cert-dir": folder / "certificates",
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": "https://kubernetes.default.svc",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
        "endpoint-reconciler-type": "none",
    }
    with ExitStack() as stack:
        for program, flags in (("etcd", etcd), ("kube-apiserver", server)):
            command = [program, *(f"--{name}={value}" for name, value in flags.items())]
            stack.enter_context(running(command, signal.SIGKILL, **QUIET))
        kubectl = Kubectl(folder / "admin", f"https://127.0.0.1:{port}", token)
        wait_for(lambda: kubectl.attempt("get", "--raw", "/readyz").returncode == 0)
        yield kubectl


@contextmanager
def postgres(password):
    """Yields its port."""
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "password").write_text(password)
        if user:
            shutil.chown(scratch, "nobody")
        data, port, options = Path(scratch, "data"), free_port(), user | QUIET | {"cwd": scratch}
        initdb = ["initdb", data, "-U", "dagster", "--auth", "scram-sha-256", "--pwfile", "password", "-E", "UTF8"]
        subprocess.run(initdb, check=True, **options)
        with running(["postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""], signal.SIGINT, **options):
            create = ["createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "dagster", "dagster"]
            wait_for(lambda: subprocess.call(create, env=os.environ | {"PGPASSWORD": password}, **QUIET) == 0)
            yield port


@contextmanager
def kubelet(kubectl, environment):
    """Runs each Job's arguments as a process of this machine. `environment` stands in for its maps and volumes."""
    done, processes = threading.Event(), {}

    def watch(stack):
        while not done.wait(1):
            for job in kubectl.items("jobs"):
                if (name := job["metadata"]["name"]) not in processes:
                    container = job["spec"]["template"]["spec"]["containers"][0]
                    own = {variable["name"]: variable["value"] for variable in container["env"]}
                    command = [sys.executable, "-m", *container["args"]]
                    processes[name] = stack.enter_context(running(command, env=own | environment))

    with ExitStack() as stack:
        thread = threading.Thread(target=watch, args=[stack])
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
