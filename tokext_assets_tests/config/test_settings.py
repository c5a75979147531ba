import pytest
from ruamel.yaml import YAML

from tokext_assets.config.extend import ExtendSettings
from tokext_assets.config.loading import parse_overrides, parse_yaml, validate
from tokext_assets.config.project import Project
from tokext_assets.errors import UserError


def described(tokext, *arguments, **overrides):
    return YAML(typ="safe").load(tokext(*arguments, "-d", **overrides).out)


def test_override_values_are_yaml():
    given = ["a.b=null", "a.c=[./x,./y]", "glob='*.parquet'", "bare=*.jsonl", "code=no", "n=3", "rate=1e-3", "s=a=b"]
    assert parse_overrides(given) == {
        "a": {"b": None, "c": ["./x", "./y"]},
        "glob": "*.parquet",
        "bare": "*.jsonl",
        "code": "no",
        "n": 3,
        "rate": 0.001,
        "s": "a=b",
    }


def test_the_stock_configuration_is_the_references(tokext):
    stock = described(tokext, "extend", "-c", "default")
    assert (stock["method"], stock["extension_size"], stock["trust_remote_code"]) == ("replace", 30000, False)
    assert stock["corpus"].items() >= {"hf_split": "hin", "streaming": False, "max_doc_chars": 20000}.items()
    assert described(tokext, "evaluate", "-c", "default", corpus__hf_name="ta")["corpus"]["hf_name"] == "ta"
    assert described(tokext, "eval-init", "-c", "default")["stride"] == 512
    assert described(tokext, "init-embeddings", "-c", "default")["baseline"]["mode"] == "mean_target"


def test_without_a_file_the_profile_streams_its_corpus_and_a_path_replaces_it(tokext):
    corpus = described(tokext, "extend", method="add", language="Tamil")["corpus"]
    assert (corpus["hf_split"], corpus["streaming"], corpus["max_doc_chars"]) == ("tam", True, 0)
    local = described(tokext, "extend", method="add", language="tamil", corpus__path="a.jsonl")["corpus"]
    assert (local["path"], local["hf_dataset"]) == ("a.jsonl", None)


@pytest.mark.parametrize("step", ["extend", "init-embeddings", "evaluate", "eval-init"])
def test_described_settings_read_back_the_same(tokext, tmp_path, step):
    first = tokext(step, "-c", "default", "-d").out
    (tmp_path / "saved.yaml").write_bytes(b"\xef\xbb\xbf" + first.replace("\n", "\r\n").encode())
    assert tokext(step, "-c", "saved.yaml", "-d").out == first


def test_aliases_work_and_new_names_win(tokext):
    keys = {"subword__input_hindi_norm": "false", "subword__output_hindi_norm": "true", "baseline__mode": "mean_hindi"}
    found = described(
        tokext, "init-embeddings", subword__output_target_norm="false", focus__candidate_pool="hindi", **keys
    )
    assert (found["subword"]["input_target_norm"], found["subword"]["output_target_norm"]) == (False, False)
    assert (found["baseline"]["mode"], found["focus"]["candidate_pool"]) == ("mean_target", "target")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"method: add\nextention_size: 3", "Did you mean 'extension_size'"),
        (b"method: add\ncorpus: {pth: a}", "corpus: unknown key 'pth'. Did you mean 'path'"),
        (b"method: add\nmethod: replace", "duplicate key"),
        (b"method: [add", "not valid YAML"),
        (b"- add", "key: value"),
        ("method: é".encode("latin-1"), "not UTF-8"),
        (b"a: " + b"[" * 5000, "nested more than"),
        (b"a: &a [*a]", "nested aliases"),
        (b"#" * (2 << 20), "too large"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_named_with_its_cause(refusal, tmp_path, content, expected):
    (tmp_path / "mine.yaml").write_bytes(content)
    message = refusal("extend", "-c", "mine.yaml")
    assert "mine.yaml" in message and expected in message


def test_overrides_beat_the_recipe_which_beats_the_top_level(tmp_path):
    (tmp_path / "tokext.yaml").write_text(
        "extension_size: 10\nmax_words: 7\ncorpus: {hf_dataset: a/b, text_field: body, samples: 5}\n"
        "recipes:\n  Big: {method: add, extension_size: 20, init: refine, pretokenizer: keep}\n"
    )
    recipe = Project(tmp_path).recipe("big", {"pretokenizer": "words", "corpus": {"path": "x.txt"}})
    assert (recipe.max_words, recipe.extension_size, recipe.pretokenizer) == (7, 20, "words")
    assert (recipe.corpus.path, recipe.corpus.hf_dataset) == (str(tmp_path / "x.txt"), None)
    assert (recipe.corpus.text_field, recipe.corpus.samples) == ("text", 5)
    assert (recipe.init.method, Project(tmp_path).recipe("add", {}).init.method) == ("refine", "distill")


@pytest.mark.parametrize("name", ["a|b", "../up", "base"])
def test_a_recipe_name_must_be_fit_for_a_partition(tmp_path, name):
    (tmp_path / "tokext.yaml").write_text(f"recipes:\n  '{name}': {{method: add}}\n")
    with pytest.raises(UserError, match="tokext.yaml"):
        Project(tmp_path).recipe("add", {})


@pytest.mark.parametrize(
    "text", ["data #2/hi.jsonl", "2024.10", "007", "1e5", "true", "2024-01-31", "a: b", "[old]/a [2]", "*.txt"]
)
def test_a_key_that_takes_text_keeps_its_text(text):
    assert parse_overrides([f"corpus.path={text}", f"label={text}"]) == {"corpus": {"path": text}, "label": text}
    if not set(text) & set("#:[*"):
        assert parse_overrides([f"corpus={{hf_revision: {text}}}", f"models=[{text}]"]) == {
            "corpus": {"hf_revision": text},
            "models": [text],
        }
        assert parse_yaml(f"output_dir: {text}\nseed: 10", "") == {"output_dir": text, "seed": 10}


@pytest.mark.parametrize("key", ["corpus", "extension_size", "corpus_fractions", "method", "remove_script", "language"])
def test_an_error_does_not_quote_a_whole_list(key):
    with pytest.raises(UserError) as raised:
        validate(ExtendSettings, {"method": "add", key: [f"document {i} " * 100 for i in range(1000)]})
    assert key in str(raised.value) and len(str(raised.value)) < 4000


def test_of_a_deployed_instances_methods_only_the_recipes_are_built_by_default(tmp_path):
    partitions = ["add", "replace", "expand", "large", "add-300", "large-15k-refine", "swap", "trim-auto", "mine-2"]
    assert Project(tmp_path).default_methods(partitions) == ["add", "large", "mine-2"]
    (tmp_path / "tokext.yaml").write_text("recipes: {swap: {}, replace: }\n")
    assert Project(tmp_path).default_methods(partitions) == ["add", "replace", "large", "swap", "mine-2"]
