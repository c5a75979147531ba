"""Builds a tiny project with the installed tokext, and packs it for the test that later releases open it.

    python scripts/stored_home.py /tmp/project tokext_assets_tests/stored/NAME.tar.xz

Records hold the project's path, so choose a neutral one. Its text is the bundled, model-written sample.
"""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import transformers
from tokenizers import ByteLevelBPETokenizer

from tokext_assets.config.corpus_choice import SAMPLES

SETTINGS = """\
base_model: ./base
extension_size: 40
corpus: {path: hindi.txt, heldout_fraction: 0.1}
reference_corpus: {path: english.txt, heldout_fraction: 0.1}
init: {calibrated: {tokens: 200, reference_tokens: 100}, distill: {tokens: 300}}
adapt: {tokens: 300, checks: 1, check_texts: 2}
force: true
bpb: {max_docs: 2}
abilities: {texts: 2, prompts_per_task: 1}
"""


def write_base(folder: Path) -> None:
    trained = ByteLevelBPETokenizer()
    trained.train([str(SAMPLES / "english.txt")], 300, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, eos_token="<|endoftext|>")
    tokenizer.save_pretrained(folder)
    sizes = {"vocab_size": 300, "n_embd": 4, "n_layer": 1, "n_head": 1, "n_positions": 64}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Leaves out what is disposable, or in Dagster's own format."""
    skipped = Path(member.name).name in ("dagster", "hashes", "locks") or member.name.endswith(".html")
    return None if skipped else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(project: Path, archive: Path) -> None:
    write_base(project / "base")
    for name in ("hindi.txt", "english.txt"):
        shutil.copyfile(SAMPLES / name, project / name)
    (project / "tokext.yaml").write_text(SETTINGS)
    tokext = [sys.executable, "-m", "tokext_assets"]
    run = [*tokext, "run", "hindi", "--method"]
    subprocess.run([*run, "add"], cwd=project, check=True)
    subprocess.run([*tokext, "tokenize", "hindi", "--method", "add", "data"], cwd=project, check=True)
    subprocess.run([*tokext, "export", "hindi", "--method", "add", "model"], cwd=project, check=True)
    subprocess.run([*run, "replace", "--until", "tokenizer", "extension_size=30"], cwd=project, check=True)
    subprocess.run([*run, "expand", "corpus.min_frequency=9999"], cwd=project, check=False)  # A failure, to store one.
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(project, ".", filter=anonymous)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
