"""What a step command keeps beside its output, so that the same command goes on after a kill."""

import glob
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from tokext_assets.config.sources import Source
from tokext_assets.corpus.hub import current_commit, local_folder
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.workers import lock_of


def version_of(sources: Sequence[Source], signature: str) -> str:
    """Changes when their text may have, and reads none of it. `signature` is that of their files."""
    commits = []
    for source in sources:
        with suppress(UserError):  # Reading it says why.
            if "/" in (source.hf_dataset or "") and not local_folder(source):
                commits.append(current_commit(source))
    return fingerprint([source.tree() for source in sources], signature, commits)


@contextmanager
def resumable_folder(output: Path, key: str) -> Iterator[Path]:
    """Outlives only a kill or an interrupt. That of another key is removed, unless its command still runs."""
    output = output.resolve()
    folder = output.with_name(f".{output.name}.{key}.shards")
    for other in set(output.parent.glob(f".{glob.escape(output.name)}.*.shards")) - {folder}:
        with suppress(Timeout), lock_of(other / "command").acquire(blocking=False):
            shutil.rmtree(other, ignore_errors=True)
    is_kept = False
    try:
        with lock_of(folder / "command"):
            yield folder
    except (KeyboardInterrupt, SystemExit):
        is_kept = any(folder.glob("*/*.done"))
        raise
    finally:
        if not is_kept:
            shutil.rmtree(folder, ignore_errors=True)
