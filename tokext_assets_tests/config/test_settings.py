import pytest
from ruamel.yaml import YAML

from tokext_assets.config.overrides import parse_overrides
from tokext_assets.config.project import Project
from tokext_assets.config.recipe import Recipe
from tokext_assets.config.settings import validate
from tokext_assets.config.steps import EvalInitSettings, EvaluateSettings, ExtendSettings, InitSettings
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.yaml_files import parse_yaml


def described(tokext, *arguments, **overrides):
    return YAML(typ="safe").load(tokext(*arguments, "-d", **overrides).out)


def test_override_values_are_yaml_of_the_type_that_the_key_takes():
    given = ["corpus.path=null", "protect=[./x,./y]", "corpus.glob='*.parquet'", "reference_corpus.glob=*.jsonl"]
    given += ["corpus.hf_name=no", "seed=3", "adapt={embedding_rate: 1e-3, control: True}", "serving.label=a=b"]
    assert parse_overrides(given, Recipe) == {
        "corpus": {"path": None, "glob": "*.parquet", "hf_name": "no"},
        "protect": ["./x", "./y"],
        "reference_corpus": {"glob": "*.jsonl"},
        "seed": 3,
        "adapt": {"embedding_rate": 0.001, "control": True},
        "serving": {"label": "a=b"},
    }


def test_a_tokenizers_options_may_be_a_list_or_a_pattern():
    given = [r"tokenizer_options.pattern=[a-z]+|[^\s]", "tokenizer_options.special_tokens=[<a>,<b>]"]
    expected = {"pattern": r"[a-z]+|[^\s]", "special_tokens": ["<a>", "<b>"]}
    assert parse_overrides(given, ExtendSettings) == {"tokenizer_options": expected}


@pytest.mark.parametrize(
    ("text", "number"), [("8k", 8000), ("1.5K", 1500), ("1M", 10**6), ("1e5", 10**5), ("1_000", 1000)]
)
def test_a_number_may_be_written_short_wherever_it_is_given(tmp_path, text, number):
    (tmp_path / "tokext.yaml").write_text(f"extension_size: {text}\nserving: {{label: {text}}}\n")
    typed = parse_overrides([f"adapt.tokens={text}"], Recipe)
    recipe = Project(tmp_path).recipe("add", typed | {"corpus": {"samples": text}})
    assert typed == {"adapt": {"tokens": number}} and recipe.serving.label == text
    assert recipe.extension_size == recipe.adapt.tokens == recipe.corpus.samples == number


@pytest.mark.parametrize("text", ["1.0005k", "8kb", "k", "1e999"])
def test_what_is_no_whole_number_is_refused(tmp_path, text):
    with pytest.raises(UserError, match="adapt.tokens"):
        Project(tmp_path).recipe("add", {"adapt": {"tokens": text}})


def test_device_dtype_and_seed_are_the_default_of_every_stage(tmp_path):
    (tmp_path / "tokext.yaml").write_text("device: CPU\ndtype: bfloat16\ninit: subword\nbpb: {dtype: float32}\n")
    recipe = Project(tmp_path).recipe("add", {"seed": 7, "adapt": {"seed": 0, "device": "cuda:1"}})
    blocks = (recipe.init, recipe.adapt, recipe.bpb, recipe.serving)
    assert [block.device for block in blocks] == ["cpu", "cuda:1", "cpu", "cpu"]
    assert [block.dtype for block in blocks] == ["bfloat16", "bfloat16", "float32", "bfloat16"]
    assert (recipe.init.method, recipe.init.seed, recipe.adapt.seed) == ("subword", 7, 0)
    halved = Project(tmp_path).recipe("add", {"dtype": "float16"})
    assert (halved.init.dtype, halved.adapt.dtype) == ("float16", None)
    with pytest.raises(UserError, match="^device: "):
        Project(tmp_path).recipe("add", {"device": "gpu"})


def test_a_recipes_name_supplies_its_method(tmp_path):
    (tmp_path / "tokext.yaml").write_text("recipes: {swap-large: , add-mine: {method: expand}, mine: }")
    project = Project(tmp_path)
    assert [project.recipe(name, {}).method for name in ("swap-large", "add-mine")] == ["swap", "expand"]
    with pytest.raises(UserError, match="method is required"):
        project.recipe("mine", {})


def test_a_tolerations_seconds_reach_kubernetes_as_a_number(tmp_path):
    pods = "gpu_steps: {tolerations: [{key: spot, value: true, tolerationSeconds: 300}]}"
    (tmp_path / "tokext.yaml").write_text(f"profiles: {{local: {{{pods}}}}}")
    assert Project(tmp_path).profile().gpu_steps.tolerations == [
        {"key": "spot", "value": "true", "tolerationSeconds": 300}
    ]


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
    found = parse_overrides([f"corpus.path={text}", f"label={text}"], EvaluateSettings)
    assert found == {"corpus": {"path": text}, "label": text}
    if not set(text) & set("#:[*"):
        found = parse_overrides([f"corpus={{hf_revision: {text}}}", f"models=[{text}]"], EvalInitSettings)
        assert found == {"corpus": {"hf_revision": text}, "models": [text]}
        settings = validate(InitSettings, parse_yaml(f"output_dir: {text}\nseed: 10", ""))
        assert (settings.output_dir, settings.seed) == (text, 10)


@pytest.mark.parametrize("key", ["corpus", "extension_size", "corpus_fractions", "method", "remove_script", "language"])
def test_an_error_does_not_quote_a_whole_list(key):
    with pytest.raises(UserError) as raised:
        validate(ExtendSettings, {"method": "add", key: [f"document {i} " * 100 for i in range(1000)]})
    assert key in str(raised.value) and len(str(raised.value)) < 4000


def test_of_a_deployed_instances_methods_only_the_recipes_are_built_by_default(tmp_path):
    partitions = ["add", "replace", "expand", "large", "add-300", "large-15k-refine", "swap", "trim-auto", "mine-2"]
    assert Project(tmp_path).default_recipes(partitions) == ["add", "large", "mine-2"]
    (tmp_path / "tokext.yaml").write_text("recipes: {swap: {}, replace: }\n")
    assert Project(tmp_path).default_recipes(partitions) == ["add", "replace", "large", "swap", "mine-2"]
