"""Continued pretraining from a `tokext export` folder, with Transformers.

    python examples/continued_pretraining.py EXPORT text.txt OUTPUT --steps 1000

The new rows have the most to learn, so the embeddings get a higher learning rate than the backbone. The text is one
document a line, and is held in memory. Mix in text of the languages that the model must keep.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, default_data_collator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("export", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--length", type=int, default=512, help="tokens in a sequence")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--embedding-rate", type=float, default=5e-4)
    parser.add_argument("--backbone-rate", type=float, default=5e-5)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.export)
    # In 16 bits, small updates would round away; on a GPU, `bf16` below still computes in them.
    model = AutoModelForCausalLM.from_pretrained(options.export, dtype=torch.float32)

    documents = [line for line in options.text.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
    ids = [i for document in documents for i in [*tokenizer(document).input_ids, tokenizer.eos_token_id]]
    if len(ids) < options.length:
        parser.error(f"{options.text} has {len(ids)} tokens, fewer than --length")
    sequences = torch.tensor(ids[: len(ids) // options.length * options.length]).view(-1, options.length)

    # A set, since a tied model's two tables are one tensor.
    embeddings = {*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()}
    groups = [
        {"params": [p for p in model.parameters() if p in embeddings], "lr": options.embedding_rate, "weight_decay": 0},
        {"params": [p for p in model.parameters() if p not in embeddings], "lr": options.backbone_rate},
    ]
    arguments = TrainingArguments(
        options.output,
        max_steps=options.steps,
        warmup_steps=options.steps // 10,
        per_device_train_batch_size=options.batch,
        bf16=torch.cuda.is_available() and torch.cuda.is_bf16_supported(),
        dataloader_pin_memory=torch.cuda.is_available(),
        logging_steps=max(1, options.steps // 20),
        save_strategy="no",
        report_to="none",
    )
    data = [{"input_ids": sequence, "labels": sequence} for sequence in sequences]
    trainer = Trainer(
        model,
        arguments,
        default_data_collator,
        data,
        processing_class=tokenizer,
        optimizers=(torch.optim.AdamW(groups), None),
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
