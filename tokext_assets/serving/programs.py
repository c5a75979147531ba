"""Finds llama.cpp's programs and its converter, and runs them."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tokext_assets.utils.errors import UserError, redacted, shortened
from tokext_assets.utils.system import end_with_parent

CONVERTER, FOLDER_VARIABLE = "convert_hf_to_gguf.py", "LLAMA_CPP_DIR"
TOKENIZE, QUANTIZE, SERVER = "llama-tokenize", "llama-quantize", "llama-server"
CONVERTERS_OWN_TYPES = ("F32", "F16", "BF16")
_LISTED_TYPE = re.compile(r"^\s*\d+\s+or\s+(\w+)\s*:", re.MULTILINE)
_LINES_QUOTED = 3


def converter_folder() -> Path:
    remedy = f"Clone https://github.com/ggml-org/llama.cpp, and set {FOLDER_VARIABLE} to that folder."
    if not (name := os.environ.get(FOLDER_VARIABLE)):
        raise UserError(f"a GGUF needs llama.cpp's {CONVERTER}, and {FOLDER_VARIABLE} is not set. {remedy}")
    if not ((folder := Path(name).expanduser().resolve()) / CONVERTER).is_file():
        raise UserError(f"{FOLDER_VARIABLE} is {name}, which holds no {CONVERTER}. {remedy}")
    return folder


def program(name: str) -> str:
    built = [str(Path(folder, "build/bin").expanduser()) for folder in filter(None, [os.environ.get(FOLDER_VARIABLE)])]
    if not (found := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *built]))):
        raise UserError(
            f"llama.cpp's program {name} is not on PATH. Build llama.cpp, or install it: "
            "conda install -c conda-forge llama.cpp"
        )
    return found


def require_for_a_gguf(quantize: str | None) -> None:
    converter_folder()
    program(TOKENIZE)
    program(SERVER)
    if quantize and quantize not in CONVERTERS_OWN_TYPES:
        usage = subprocess.run([program(QUANTIZE), "--help"], capture_output=True, text=True, check=False)
        if quantize not in (known := _LISTED_TYPE.findall(usage.stdout)) and known:
            raise UserError(f"{QUANTIZE} has no type {shortened(quantize)}. Take one of {', '.join(known)}.")


def run(command: Sequence[str | Path], failure: str, **variables: str) -> str:
    """Returns what it printed. `failure` is the message, with `{}` for the end of its errors."""
    done = subprocess.run(
        command,
        capture_output=True,
        stdin=subprocess.DEVNULL,
        env=environment(variables),
        check=False,
        preexec_fn=die_with_parent,
    )
    if done.returncode:
        raise UserError(failure.replace("{}", last_lines(done.stderr) or f"status {done.returncode}"))
    return done.stdout.decode(errors="replace")


def die_with_parent() -> None:
    """They hold a whole model, and have nothing to save."""
    end_with_parent(signal.SIGKILL)


def environment(variables: dict[str, str]) -> dict[str, str]:
    """llama.cpp takes any option from a variable too, and one meant for the user's own server would change ours."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("LLAMA_ARG_", "LLAMA_API_"))} | variables


def last_lines(output: bytes) -> str:
    lines = [line.strip()[:300] for line in output.decode(errors="replace").splitlines() if line.strip()]
    causes = [line for line in lines if "error loading" in line]  # Many lines of tidying up follow it.
    return redacted(" / ".join(causes[:1] or lines[-_LINES_QUOTED:]))
