"""Against a real S3 server on loopback."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokext_assets
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus import shards
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.documents import read_documents
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import collected_warnings
from tokext_assets_tests.conftest import ENGLISH, HINDI, build, lines, load, megatron_flags
from tokext_assets_tests.defs.servers import free_port, running, wait_for

SECRET = "not-a-real-secret-key"
TEXTS = lines(HINDI)
JSON_LINES = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()


@pytest.fixture(scope="module")
def endpoint():
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port := free_port())]
    with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        wait_for(lambda: not socket.create_connection(("127.0.0.1", port)).close())
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def s3(endpoint, monkeypatch):
    keys = {"ACCESS_KEY_ID": "tokext", "SECRET_ACCESS_KEY": SECRET, "ENDPOINT_URL": endpoint}
    for key, value in (keys | {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{key}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (system := fsspec.filesystem("s3")).mkdir("bucket")
    yield system
    system.invalidate_cache()
    system.rm("bucket", recursive=True)


def test_a_bucket_is_read_like_a_folder(s3, tmp_path, monkeypatch):
    pq.write_table(pa.table({"text": TEXTS}), "a.parquet", row_group_size=5)
    packed = pa.compress(JSON_LINES, "zstd", asbytes=True)
    s3.pipe({"bucket/set/train-0.jsonl.zst": packed, "bucket/set/test-0.jsonl": b"{}", "bucket/set/README.txt": b"x"})
    s3.pipe({"bucket/a.parquet": Path("a.parquet").read_bytes(), "bucket/ä b.jsonl": JSON_LINES})
    with collected_warnings() as warnings:
        assert list(read_documents(CorpusSettings(path="s3://bucket/set"))) == TEXTS
    assert "README.txt, test-0.jsonl" in warnings[0]
    monkeypatch.setattr(shards, "SHARD_BYTES", 5000)
    sources = [{"path": f"s3://bucket/{name}"} for name in ("a.parquet", "ä b.jsonl", "set/*.zst")]
    for number, keys in enumerate([*sources, {"path": "s3://bucket/set/", "glob": "train*"}]):
        corpus = build_corpus(CorpusSettings(**keys, keep_copy=False), tmp_path / str(number), hold_out=False)
        assert list(corpus.train()) == TEXTS


@pytest.mark.parametrize(
    ("address", "expected"),
    [("s3://bucket/none", "no file matches"), ("s3://absent/x", "absent/x"), ("nosuch://a", "cannot be opened")],
)
def test_a_wrong_address_is_named(s3, address, expected):
    with pytest.raises(UserError, match=expected):
        list(read_documents(CorpusSettings(path=address)))


def test_a_credential_in_an_address_is_refused_and_not_repeated(project, refusal):
    message = refusal("run", "hindi", corpus__path=f"s3://tokext:{SECRET}@bucket/a.txt")
    assert "AWS_ACCESS_KEY_ID" in message and SECRET not in message


def test_a_project_reads_from_a_bucket_and_exports_to_it(s3, project, tokext, refusal, grid):
    s3.pipe({"bucket/hindi/a.jsonl": JSON_LINES, "bucket/taken/theirs.txt": b"x"})
    corpora = {"hindi": {"path": "s3://bucket/hindi"}}
    build("add", until="bpb", corpora=corpora, reference_corpus={"path": shutil.copy(ENGLISH, ".")})
    assert grid()["add"][0] == "fresh"
    assert "did not write" in refusal("export", "hindi", "--method", "add", "s3://bucket/taken")
    tokext("export", "hindi", "--method", "add", "s3://bucket/model")
    s3.pipe("bucket/model/notes.txt", b"mine")
    assert "replaces the earlier" in tokext("export", "hindi", "--method", "add", "s3://bucket/model/").err
    s3.invalidate_cache()
    s3.get("bucket/model", "model", recursive=True)
    manifest = load("model/tokext_manifest.json")
    assert {path.name for path in Path("model").iterdir()} == {*manifest["files"], "tokext_manifest.json", "notes.txt"}
    tokext("export", "hindi", "--method", "add", "local")
    assert Path("model/model.safetensors").read_bytes() == Path("local/model.safetensors").read_bytes()

    assert "0.75 s3://bucket/data/train " in tokext("tokenize", "hindi", "--method", "add", "s3://bucket/data").out
    assert s3.cat("bucket/data/train.idx").startswith(b"MMIDIDX")
    with collected_warnings() as warnings:
        elsewhere = megatron_flags(tokext_assets.tokenize("hindi", "memory://bucket/data", "add"))
    assert elsewhere.valid_data_path == ["data/heldout"] and any("Download it" in each for each in warnings)
    assert not [path for path in Path().rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    s3.pipe("bucket/hindi/a.jsonl", JSON_LINES + b'{"text": "more"}')
    assert "is stale" in refusal("tokenize", "hindi", "--method", "add", "data")


def test_an_export_in_a_bucket_is_replaced_as_a_local_one_is(s3, project, tokext, refusal):
    build("add", until="bpb")
    export = ["export", "hindi", "--method", "add", "s3://bucket/model"]
    tokext(*export)
    s3.pipe("bucket/model/adapter_config.json", b"{}")
    assert "adapter_config.json would be loaded" in tokext(*export).err
    s3.invalidate_cache()
    (moved,) = s3.glob("bucket/model/**/adapter_config.json")
    assert "/set-aside-" in moved
    trained = s3.cat("bucket/model/model.safetensors")[:-4] + b"mine"
    s3.pipe("bucket/model/model.safetensors", trained)
    assert "model.safetensors in s3://bucket/model was changed" in refusal(*export)
    assert s3.cat("bucket/model/model.safetensors") == trained


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_megatron_reads_a_bucket_with_the_printed_flags(s3, project):
    opened = pytest.importorskip("megatron.core.datasets.gpt_dataset").GPTDataset.build_low_level_dataset
    build("add", until="tokenized")
    found = []
    for target in ("s3://bucket/data", "local"):
        flags = megatron_flags(tokext_assets.tokenize("hindi", target, "add"))
        vars(flags).update(sequences_per_dataset=None, fast_cache_load=False, token_dtype_code=None)
        documents = opened(flags.train_data_path[0], flags)
        found.append([documents[i].tolist() for i in range(len(documents))])
    assert found[0] == found[1] != []
