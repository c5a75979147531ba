import argparse
import atexit
import gc
import json
import os
import random
import shlex
import shutil
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from tokext_assets.cli.main import main
from tokext_assets.commands.extend import extend
from tokext_assets.config.corpus_choice import BUNDLED_ENGLISH, SAMPLES
from tokext_assets.config.project import Project
from tokext_assets.config.settings import validate
from tokext_assets.config.steps import ExtendSettings
from tokext_assets.pipeline.ensure import arm_for, ensure
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.registry import stages_for
from tokext_assets.pipeline.resolve import given_spec, pin
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.utils.notices import log
from tokext_assets.utils.system import collect_less_often
from tokext_assets_tests.bases import write_base, write_model

collect_less_often()
atexit.register(gc.freeze)
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

HINDI = SAMPLES / "hindi.txt"
ENGLISH = BUNDLED_ENGLISH
# Model-written.
VIETNAMESE = [
    "Hôm nay trời mưa rất to nên tôi ở nhà đọc sách và uống trà với bà.",
    "Những người nông dân trong làng đang làm việc trên cánh đồng từ sáng sớm.",
    "Chúng tôi sẽ đi vào thành phố bằng tàu hỏa, rồi ăn tối ở một quán nhỏ bên sông.",
    "Trong năm nay, nhiều học sinh của trường đã được vào đại học.",
]
SETTINGS = """
base_model: ./base
extension_size: 200
corpora:
  hindi: {path: hindi.txt, heldout_fraction: 0.2}
init: {method: subword}
bpb: {max_docs: 4}
abilities: {texts: 2, prompts_per_task: 1, reply_tokens: 2, sentence_tokens: 32}
force: true
profiles:
  local: {max_concurrent_runs: 1}
"""
CORPORA = Path(__file__).parents[2] / "shared" / "corpora"
needs_corpora = pytest.mark.skipif(not CORPORA.is_dir(), reason="the development corpora are not beside the checkout")


def lines(path):
    return Path(path).read_text(encoding="utf-8").splitlines()


def megatron_flags(report):
    """As Megatron-LM's own parser declares them."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--train-data-path", nargs="*")
    parser.add_argument("--valid-data-path", nargs="*")
    parser.add_argument("--data-cache-path")
    parser.add_argument("--object-storage-cache-path")
    parser.add_argument("--no-mmap-bin-files", action="store_false", dest="mmap_bin_files")
    return parser.parse_args(shlex.split(report["next_steps"]["megatron_lm"]))


def chats():
    texts = lines(HINDI)
    pairs = zip(texts[::2], texts[1::2], strict=True)
    return [[{"role": "user", "content": asked}, {"role": "assistant", "content": reply}] for asked, reply in pairs]


def shuffled(texts, count):
    """Documents that share these texts' phrases, and no sentence."""
    words, rng = " ".join(texts).replace(".", "").split(), random.Random(0)
    phrases = [" ".join(words[start : start + 3]) for start in range(0, len(words), 3)]
    return [" ".join(rng.sample(phrases, 12)) + "." for _ in range(count)]


def write_lines(path, texts):
    path.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
    return path


def load(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def edit(path, **changes):
    Path(path).write_text(json.dumps(load(path) | changes), encoding="utf-8")


def append(path, text):
    Path(path).write_text(Path(path).read_text() + text)


def vocab_size(folder):
    return open_tokenizer(folder).size


def build(*methods, until=None, language="hindi", **overrides):
    """What `tokext run` builds, without Dagster, whose bookkeeping takes longer than a tiny arm does."""
    project = Project.here()
    specs = [given_spec(project, language, method, overrides) for method in methods]
    OverrideStore(project.home).start_run(language, list(methods), overrides)
    for spec in specs:
        pin(project, spec)
        stages = stages_for(spec.recipe, until)
        last = ensure(arm_for(spec, Inputs(project.home), stages), stages, "no run")
    return last.step


def stored(kind):
    return sorted(Path(".tokext/artifacts", kind).glob("*"))


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _own_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(log, "handlers", [])  # A command leaves one that writes to an earlier test's capture.
    for name in ("TOKEXT_HOME", "TOKEXT_PROJECT", "DAGSTER_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def tokext(capsys):
    """Runs the command in this process. Keyword arguments are overrides, with `__` for a dot."""

    def run(*arguments, status=0, **overrides):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([*map(str, arguments), *(f"{key.replace('__', '.')}={value}" for key, value in overrides.items())])
        outcome = Outcome(stopped.value.code or 0, *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def refusal(tokext):
    """Runs a command that must be refused with one message and leave nothing behind. Returns the message."""

    def run(*arguments, **overrides):
        before = set(os.listdir())  # noqa: PTH208
        outcome = tokext(*arguments, status=2, **overrides)
        assert set(os.listdir()) - {".tokext"} == before - {".tokext"}  # noqa: PTH208
        assert outcome.err.count("error: ") == 1 and "Traceback" not in outcome.err
        return outcome.err.partition("error: ")[2]

    return run


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """The folder of a tokenizer, cut down unless its name ends in `-whole`."""

    @cache
    def make(name):
        return write_base(name.removesuffix("-whole"), tmp_path_factory.mktemp("base") / name, "-whole" not in name)

    return make


@pytest.fixture(scope="session")
def extended(base, tmp_path_factory):
    """The folder of a base extended on the Hindi sample."""

    @cache
    def make(name, method="add", **keys):
        output = tmp_path_factory.mktemp("extended")
        given = {"model_id": str(base(name)), "method": method, "extension_size": 200, "output_dir": str(output)}
        given["min_documents"] = 1  # The sample is so small.
        extend(validate(ExtendSettings, given | {"language": "hindi", "corpus": {"path": str(HINDI)}} | keys))
        return output / method

    return make


@pytest.fixture(scope="session")
def model(base, tmp_path_factory):
    @cache
    def make(name="smol", model_type="llama", **keys):
        return write_model(tmp_path_factory.mktemp("model"), base(name), model_type, **keys)

    return make


@pytest.fixture
def short_fit(monkeypatch):
    """For tests that run `calibrated` on a random model, where a longer fit would show nothing more."""
    monkeypatch.setattr("tokext_assets.training.presets.LEAST_FIT_STEPS", 5)


@pytest.fixture
def project(model, tmp_path):
    shutil.copytree(model(), tmp_path / "base")
    shutil.copy(HINDI, tmp_path / "hindi.txt")
    (tmp_path / "tokext.yaml").write_text(SETTINGS)
    return tmp_path


@pytest.fixture
def sql(tokext):
    return lambda query: json.loads(tokext("sql", query, "--json").out)


@pytest.fixture
def compared(tokext):
    return lambda *arguments: json.loads(tokext("compare", *(arguments or ["hindi"]), "--json").out)


@pytest.fixture
def grid(tokext):
    def states():
        arms = json.loads(tokext("status", "hindi", "--json").out)["arms"]
        return {arm["method"]: (arm["state"], arm["built"], *arm["reasons"]) for arm in arms}

    return states


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the Hub's API, on loopback: a model's commit, or an error. `close` takes it off the network."""
    state = {"status": 200, "code": "", "sha": "a" * 40}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(state["status"])
            self.send_header("X-Error-Code", state["code"])
            self.end_headers()
            self.wfile.write(json.dumps({"id": "owner/model", "sha": state["sha"]}).encode())

        def log_message(self, *_):
            pass

    def close():
        server.shutdown()
        server.server_close()

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    state["close"] = close
    yield state
    close()
