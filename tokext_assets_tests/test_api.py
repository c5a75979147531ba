"""The whole job from Python, with text and tokenizers that are in memory."""

import inspect
import shutil
import signal
from pathlib import Path

import pytest
import tokenizers
from transformers import AutoTokenizer

import tokext_assets as tokext
from tokext_assets.commands.gc import collect_garbage
from tokext_assets.config.project import Project
from tokext_assets.utils.notices import collected_warnings
from tokext_assets_tests.conftest import ENGLISH, HINDI, lines


def test_run_status_export_and_score_in_another_folder(model):
    from datasets import Dataset

    shutil.copytree(model(), "notebook/base")
    text = {"path": Dataset.from_dict({"body": lines(HINDI)}), "text_field": "body", "heldout_fraction": 0.2}
    keys = {"base_model": "./base", "corpus": text, "reference_corpus": lines(ENGLISH), "extension_size": 50}
    keys |= {"init": "subword", "bpb": {"max_docs": 2}, "project": "notebook"}
    ran = tokext.run("hindi", "add", **keys)
    assert ran["comparisons"]["hindi"] == tokext.compare("hindi", "notebook") and not Path(".tokext").exists()
    assert ran["comparisons"]["hindi"]["arms"][0]["tokens_spliced"] == 50
    assert Path(ran["arms"][0]["folders"]["checkpoint"], "model.safetensors").is_file()

    assert collect_garbage(Project(Path("notebook").resolve()), False) == []
    assert [arm["state"] for arm in tokext.status("hindi", project="notebook")["arms"]] == [
        "fresh",
        "missing",
        "missing",
    ]
    as_list = {"corpus": {"path": lines(HINDI), "heldout_fraction": 0.2}}
    assert not any(tokext.run("hindi", "add", dry_run=True, **keys | as_list)["arms"][0]["builds"].values())

    assert len(tokext.export("hindi", "out", "add", project="notebook")["new_row_ids"]) == 50
    rows = tokext.score("hindi", Path("out"), "add", label="step 0", project="notebook")["tables"][0]["rows"]
    assert (rows[2]["label"], rows[2]["bpb"]) == ("step 0", rows[1]["bpb"])
    with pytest.raises(tokext.UserError, match="the override corpus.path: no file matches"):
        tokext.run("hindi", "add", **keys | {"corpus": "absent.txt"})


@pytest.mark.parametrize("library", ["transformers", "tokenizers", "tokext"])
def test_a_tokenizer_may_be_an_object(base, extended, model, library):
    load = {
        "transformers": AutoTokenizer.from_pretrained,
        "tokenizers": lambda folder: tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json"),
        "tokext": tokext.from_pretrained,
    }[library]
    summary = tokext.extend(
        model_id=load(base("smol")), method="add", extension_size=200, min_documents=1, corpus=lines(HINDI)
    )
    ours, expected = (
        load(summary["output"]),
        tokext.evaluate(tokenizer=extended("smol"), base_tokenizer=base("smol"), corpus=HINDI),
    )
    assert (
        tokext.evaluate(tokenizer=ours, base_tokenizer=load(base("smol")), corpus=iter(lines(HINDI)))["metrics"]
        == expected["metrics"]
    )
    assert tokext.init_embeddings(base_model=model(), extended_tokenizer=ours, method="subword")["new_rows"] == 200


def test_what_is_not_text_is_counted_and_what_is_ambiguous_is_refused(base):
    from datasets import Dataset, DatasetDict

    assert tokext.evaluate(tokenizer=base("smol"), corpus=["a b", None, " ", 7])["dropped"] == {
        "not_text": 2,
        "blank": 1,
    }
    for keys, expected in [
        ({"corpus": [str(HINDI), str(ENGLISH)]}, "list of file names"),
        ({"corpus": DatasetDict(train=Dataset.from_dict({"text": ["a"]}))}, "several splits"),
        ({"corpus": Dataset.from_dict({"body": ["a"]})}, "columns are: body"),
        ({"corpus": 7}, "Give a path, a list of strings"),
        ({"corpus": ["\ud800"]}, "surrogate"),
        ({"corpus": []}, "no words were scored"),
        ({"corpus": HINDI, "tokenizer": object()}, "tokenizer is a object"),
    ]:
        with pytest.raises(tokext.UserError, match=expected):
            tokext.evaluate(**{"tokenizer": base("smol")} | keys)


def test_chat_rows_given_as_objects_keep_their_columns_and_a_bad_one_is_counted(base):
    row = {"system": "Be brief.", "prompt": "a b", "completion": "c"}
    with collected_warnings() as warnings:
        totals = tokext.evaluate(tokenizer=base("smol"), corpus=[row, row | {"image": object()}])["totals"]
    assert totals["words"] == 5 + 3 and any("1 of 2 rows have an image" in warning for warning in warnings)


def test_a_notebook_can_complete_names_and_keys():
    assert {"run", "status", "export", "score"} <= set(dir(tokext))
    assert {"corpus", "thresholds", "evaluation_sets"} <= inspect.signature(tokext.run).parameters.keys()
    assert inspect.signature(tokext.extend).parameters["extension_size"].default == 30_000


def test_a_run_leaves_sigterm_as_its_caller_had_it(project):
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tokext.run("hindi", "add", until="tokenizer")
    assert signal.signal(signal.SIGTERM, before) == signal.SIG_DFL
