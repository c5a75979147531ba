import json
import shutil

import pytest
from tokenizers import Tokenizer

from tokext_assets.utils.model_files import tokenizer_folder
from tokext_assets_tests.bases import packaged
from tokext_assets_tests.conftest import ENGLISH, HINDI, VIETNAMESE, lines

TEKKEN = packaged("mistral-common", "mistral_common/data/tekken_240718.json")
MISTRAL = packaged("mistral-common", "mistral_common/data/tokenizer.model.v1")
LLAMA3 = packaged("llama-models", "llama_models/llama3/tokenizer.model")
TEXTS = [*lines(HINDI), *lines(ENGLISH), *VIETNAMESE, "  two  spaces\r\n\tx² 1234567 I'LL a/b\n\n 👩\u200d💻 "]


@pytest.fixture(scope="session")
def raw(tmp_path_factory):
    """A folder for each library that keeps its tokenizer in files of its own."""
    root = tmp_path_factory.mktemp("raw")
    for name in ("sentencepiece", "tiktoken", "gpt2", "uncased", "cased"):
        (root / name).mkdir()
    shutil.copy(MISTRAL, root / "sentencepiece/tokenizer.model")
    (root / "tiktoken/ranks.json").write_text(json.dumps(json.loads(TEKKEN.read_text())["vocab"]))
    hub = {"gpt2": "openai-community/gpt2", **{n: f"google-bert/bert-base-{n}" for n in ("uncased", "cased")}}
    for name, model in hub.items():
        Tokenizer.from_file(str(tokenizer_folder(model) / "tokenizer.json")).model.save(str(root / name))
    return root
