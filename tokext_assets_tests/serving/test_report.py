import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from tokext_assets.serving import timing
from tokext_assets.serving.engines import Server, Written
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.conftest import ENGLISH, HINDI, build, lines, stored
from tokext_assets_tests.serving.conftest import needs_llama_cpp

QUICK = {"texts": 2, "prompt_tokens": 64, "written_tokens": 8, "threads": 1}
TEXT = " ".join(lines(HINDI))


class Clockwork:
    """Takes a hundredth of a second to read a token and a tenth to write one, on a clock that only it moves."""

    now = 0.0

    def __init__(self, files, writes=TEXT):
        self.files, self.writes = files, files.encode([writes])[0]

    def write(self, prompt, tokens, seed):
        Clockwork.now += 0.01 * len(self.files.encode([prompt])[0]) + 0.1 * tokens
        ids = self.writes[50 * seed :][:tokens]
        return Written(self.files.decode(ids), tokens, ids)

    def memory_bytes(self):
        return self.files.size


def test_the_figures_are_those_of_an_engine_whose_speed_is_known(base, extended, monkeypatch):
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: Clockwork.now))
    bpes = [Bpe(open_tokenizer(folder)) for folder in (base("smol"), extended("smol"))]
    pair = [timing.Contestant(Clockwork(bpe.files), bpe, range(len(bpes[0].tokens), 10**6)) for bpe in bpes]
    passages = timing.passages_of(lines(HINDI), bpes, 8, 200)
    counts = [list(map(len, bpe.files.encode(passages))) for bpe in bpes]
    assert 150 < min(counts[0]) <= max(counts[0]) <= 200 and TEXT.startswith(" ".join(passages))

    turns = timing.take_turns(pair, passages, 100)
    was, now = (timing.figures(each, own, 1000, frozenset("क")) for each, own in zip(pair, turns, strict=True))
    ratios, chars = timing.ratios(*turns), sum(map(len, passages))
    assert now["writing_tokens_per_second"] == pytest.approx(10) == was["writing_tokens_per_second"]
    assert now["reading_chars_per_second"] == pytest.approx(chars / (0.01 * sum(counts[1]) + 0.8))
    assert now["context_chars"] == round(1000 * chars / sum(counts[1]))
    assert was["new_token_share"] == 0 and 0.5 < now["new_token_share"] < 1
    for name, ratio in ratios.items():
        assert ratio["low"] - 1e-9 <= ratio["value"] <= ratio["high"] + 1e-9
        assert ratio["value"] == pytest.approx(now[name] / was[name], rel=0.002)
    assert ratios["writing_chars_per_second"]["value"] == pytest.approx(sum(counts[0]) / sum(counts[1]), rel=0.15)


@needs_llama_cpp
def test_a_run_times_llama_cpp_and_the_comparison_shows_that(project, tokext, compared, sql, grid):
    keys = {f"serving__{key}": value for key, value in QUICK.items()} | {"runtime": "llama.cpp"}
    printed = tokext("run", "hindi", "--method", "add", "--until", "serving", **keys).out
    (arm,) = compared()["arms"]
    assert (arm["serving"]["engine"], arm["serving"]["precision"]) == ("llama.cpp", "F32")
    assert f"  {arm['serving_gain']['value']:.2f}x (" in printed and len(printed.splitlines()) <= 20
    assert "timed on llama.cpp (F32, cpu)" in tokext("compare", "hindi").out and grid()["add"][0] == "fresh"
    assert [s["eval_set"] for s in arm["serving"]["sets"]] == ["heldout", "reference"]
    assert arm["serving"]["sets"][0]["ratios"]["context_chars"]["low"] > 1.5
    rows = sql("select method from serving where memory_bytes > 1e6 and eval_set = 'heldout' order by 1")
    assert rows == [{"method": "add"}, {"method": "base"}] and len(stored("base_gguf")) == 1
    assert "Nothing to free" in tokext("gc").out


def test_without_llama_cpp_it_times_transformers_and_says_why(project, no_llama_cpp, tokext, compared, refusal):
    build("add", serving=QUICK | {"enabled": True})
    timed = compared()["arms"][0]["serving"]
    assert timed["engine"] == "transformers" and "llama.cpp" in timed["engine_reason"]
    tokext("compare", "hindi", "--html", "page.html")
    assert "characters written per second" in Path("page.html").read_text()
    assert "LLAMA_CPP_DIR" in refusal("run", "hindi", "--until", "serving", "serving.engine=llama.cpp")

    build("add", extension_size=100)
    assert compared()["arms"][0]["serving"] is None and "estimated" in tokext("compare", "hindi").out


@pytest.fixture
def vllm(project):
    """Stands in for vLLM on loopback, with the paths and keys of its protocol. It serves `engines`, by name."""
    state = SimpleNamespace(engines={}, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer({"data": [{"id": name} for name in state.engines]})

        def do_POST(self):
            state.requests.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            engine = state.engines[body["model"]]
            if self.path == "/tokenize":
                self.answer({"tokens": engine.files.encode([body["prompt"]])[0]})
                return
            written = engine.write(body["prompt"], body["max_tokens"], body["seed"])
            choice = {"text": written.text, "token_ids": written.ids}
            self.answer({"choices": [choice], "usage": {"completion_tokens": written.tokens}})

        def answer(self, body):
            self.send_response(200 if self.headers["Authorization"] == "Bearer open" else 401)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        yield state
        server.shutdown()


def test_a_server_is_timed_only_if_it_has_the_arms_ids(vllm, monkeypatch, tokext, compared):
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: Clockwork.now))
    build("add")
    base, own = open_tokenizer("base"), open_tokenizer(stored("tokenizer")[0])
    vllm.engines = {"old": Clockwork(base), "new": Clockwork(own), "lapses": Clockwork(own, ENGLISH.read_text())}

    def timed(name, base_name="old"):
        keys = {"url": vllm.url, "served_name": name, "base_served_name": base_name, "written_tokens": 40}
        build("add", until="serving", serving=QUICK | keys)
        return compared()

    with pytest.raises(UserError, match="TOKEXT_SERVER_KEY"):
        timed("new")
    monkeypatch.setenv("TOKEXT_SERVER_KEY", "open")
    mistakes = {("old", "new"): "other ids", ("new", "lapses"): "the base's server", ("nw", "old"): "serves old, new"}
    for names, message in (mistakes | {(None, None): "serve that too"}).items():
        with pytest.raises(UserError, match=message):
            timed(*names)

    gain = timed("new")["arms"][0]["serving_gain"]
    assert gain["value"] > 1.5 and f"{gain['value']:.2f}x ({gain['low']:.2f} to" in tokext("compare", "hindi").out
    salts = [request["cache_salt"] for request in vllm.requests if "max_tokens" in request]
    assert len(set(salts)) == len(salts) > 0
    found = timed("lapses")
    assert found["arms"][0]["serving_gain"] is None and "wrote much less in the language" in str(found["flags"])


@pytest.mark.parametrize("status", [401, 500])
def test_a_key_that_a_server_echoes_is_in_no_message(monkeypatch, status):
    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(f"{'.' * 280} {self.headers['Authorization']} is wrong".encode())

    monkeypatch.setenv("TOKEXT_SERVER_KEY", "sk-0123456789abcdefghijklmnop")
    with HTTPServer(("127.0.0.1", 0), Echo) as server, pytest.raises(UserError, match=str(status)) as refused:
        threading.Thread(target=server.handle_request).start()
        Server.at(f"http://127.0.0.1:{server.server_port}", None, "served_name")
    assert "sk-01" not in str(refused.value)
