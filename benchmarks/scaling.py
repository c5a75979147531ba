"""Each stage of `tokext run` on Malayalam and on ten times as much, with SmolLM2's tokenizer and a tiny model."""

import os
import shutil

from benchmarks.extend_speed import enlarged
from benchmarks.harness import base_folder, measured, overrides, parser, show
from tokext_assets_tests.bases import write_model

STAGES = ("corpus", "tokenizer", "checkpoint", "bpb")


def main() -> None:
    arguments = parser(__doc__).parse_args()
    root, source = (arguments.work / "scaling").resolve(), (arguments.corpora / "malayalam/train.jsonl.gz").resolve()
    shutil.rmtree(root, ignore_errors=True)
    model = write_model(root / "base", base_folder("smol", arguments.work))
    usage = {}
    for times, corpus in {1: source, 10: enlarged(source, 10, root / "enlarged.jsonl.gz")}.items():
        os.environ["TOKEXT_HOME"] = str(root / f"home-{times}")
        keys = {"base_model": model, "corpus__path": corpus, "extension_size": 2000}
        keys |= {"init__method": "calibrated", "init__calibrated__tokens": 4000}
        run = ["run", "malayalam", "--method", "add", *overrides(keys)]
        for stage in STAGES:  # Each reuses those before it.
            usage[stage, times] = measured("-m", "tokext_assets", *run, "--until", stage)
    show(
        [
            {
                "stage": stage,
                **{f"{n}x": f"{usage[stage, n].seconds:.0f} s, {usage[stage, n].peak_gb:.2f} GB" for n in (1, 10)},
                "time grows": f"{usage[stage, 10].seconds / usage[stage, 1].seconds:.1f}",
                "memory grows": f"{usage[stage, 10].peak_gb / usage[stage, 1].peak_gb:.2f}",
            }
            for stage in STAGES
        ]
    )


if __name__ == "__main__":
    main()
