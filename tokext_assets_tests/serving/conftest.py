import os
import shutil

import pytest

needs_llama_cpp = pytest.mark.skipif(
    not (shutil.which("llama-server") and os.environ.get("LLAMA_CPP_DIR"))
    and not os.environ.get("TOKEXT_TESTS_NEED_LLAMA_CPP"),
    reason="llama.cpp is not installed: run scripts/llama-cpp",
)


@pytest.fixture
def no_llama_cpp(monkeypatch):
    monkeypatch.delenv("LLAMA_CPP_DIR", raising=False)


@pytest.fixture
def vocabulary_gguf(tmp_path, monkeypatch):
    """Writes a GGUF of a tokenizer alone, which is all that `llama-tokenize` reads, in a fraction of the time."""
    from types import SimpleNamespace

    from tokext_assets.serving.run_converter import write_vocabulary
    from tokext_assets.serving.vocabulary import vocabulary_of

    monkeypatch.syspath_prepend(f"{os.environ['LLAMA_CPP_DIR']}/gguf-py")
    from gguf import GGUFWriter

    def write(bpe, pattern):
        writer = GGUFWriter(path := tmp_path / f"{pattern}.gguf", "llama")
        writer.tensors = [{"token_embd.weight": SimpleNamespace(shape=[len(bpe.tokens)])}]
        write_vocabulary(writer, vocabulary_of(bpe, pattern, tmp_path))
        writer.tensors = [{}]
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        return path

    return write
