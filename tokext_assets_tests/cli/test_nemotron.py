"""`nemotron/` has every key of Nemotron's four steps, at its stock value."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokext_assets_tests.conftest import HINDI, lines, load, write_lines

STOCK = Path(__file__).parent / "nemotron"


def test_the_stock_files_run_given_a_model_and_data(tokext, model):
    Path("data/eval").mkdir(parents=True)
    pq.write_table(pa.table({"text": lines(HINDI), "tgt": lines(HINDI)}), "data/hindi.parquet")
    write_lines(Path("data/eval/target_val.jsonl"), [json.dumps({"text": text}) for text in lines(HINDI)[:2]])
    data = {"corpus__hf_dataset": "null", "corpus__path": "data"}

    tokext("extend", "-c", STOCK / "extend.yaml", model_id=model(), min_documents=1, **data)
    tokext("extend", "-c", STOCK / "extend.yaml", model_id=model(), method="add", **data)
    tokext("init-embeddings", "-c", STOCK / "init-embeddings.yaml", base_model=model())
    tokext("evaluate", "-c", STOCK / "evaluate.yaml", **data)
    tokext("eval-init", "-c", STOCK / "eval-init.yaml", base_model=model())

    assert load("output/eval/fertility_replace.json")["metrics"]["fertility"] < 1.5
    results = load("output/eval/bpb_add_subword.json")["results"]
    assert results["resized_checkpoint"]["num_tokens"] < results["base_model (reference)"]["num_tokens"]
