"""What one more result costs among few and among many: adding its record, and bringing the warehouse up to date.

The records are copies of a tiny arm's BPB record, each with 1,000 documents of random scores. The peer is the same
process among 10 results.
"""

import os
import shutil

import numpy as np

from benchmarks.harness import base_folder, measured, parser, show
from tokext_assets.pipeline.registry import warehouse_of
from tokext_assets.pipeline.store.results import Results
from tokext_assets_tests.bases import write_model

COUNTS, DOCUMENTS = (10, 1000, 10_000), 1000
ONE_MORE = """
import sys, pathlib, uuid
from tokext_assets.pipeline.registry import warehouse_of
from tokext_assets.pipeline.store.results import Results
results = Results(home := pathlib.Path(sys.argv[1]))
record = results.latest("hindi", "copy-0", "bpb")
results.add(record.model_dump() | {"fingerprints": {"checkpoint": uuid.uuid4().hex}})
warehouse_of(home).publish()
"""


def main() -> None:
    arguments = parser(__doc__).parse_args()
    root = (arguments.work / "one-more").resolve()
    shutil.rmtree(root, ignore_errors=True)
    os.environ["TOKEXT_PROJECT"] = str(root)
    write_model(root / "base", base_folder("smol", arguments.work))
    keys = ["base_model=./base", "extension_size=300", "init=subword"]
    corpus = arguments.corpora.resolve() / "hindi/sample.txt"
    measured("-m", "tokext_assets", "run", "hindi", "--method", "add", *keys, f"corpus.path={corpus}")

    results, rng, usage, written = Results(home := root / ".tokext"), np.random.default_rng(0), {}, 0
    fields = results.latest("hindi", "add", "bpb").model_dump()
    fields["sets"] = [scored := fields["sets"][0]]
    for count in COUNTS:
        for index in range(written, count):
            for side in ("base", "arm"):
                lengths = {name: rng.integers(50, 3000, DOCUMENTS).tolist() for name in ("tokens", "bytes")}
                scored[side]["documents"] = lengths | {"nats": rng.gamma(3, 500, DOCUMENTS).tolist()}
            results.add(fields | {"method": f"copy-{index // 10}", "fingerprints": {"checkpoint": str(index)}})
        warehouse_of(home).publish()
        usage[count], written = min(measured("-c", ONE_MORE, home) for _ in range(3)), count
    peer = usage[COUNTS[0]].seconds
    show(
        [
            {
                "results": n,
                "seconds": f"{u.seconds:.2f}",
                "GB": f"{u.peak_gb:.2f}",
                "against 10": f"{u.seconds / peer:.2f}",
            }
            for n, u in usage.items()
        ]
    )


if __name__ == "__main__":
    main()
