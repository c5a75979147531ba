# Every key here applies to all recipes. A recipe, or an override given to `tokext run`, can set any of them again.

# A Hub id, `id@revision`, or a folder.
base_model: HuggingFaceTB/SmolLM2-135M

# extension_size: 30000

# Text to learn from, by language. A language that is not listed streams its profile's default corpus.
# corpora:
#   hindi:
#     path: data/hindi/*.parquet

# Text of the language that the model must not forget. Unset: text that the base writes itself.
# reference_corpus:
#   path: data/english.jsonl

# BPB is scored on this much of each evaluation set. With a GPU, raise it.
bpb:
  max_bytes: 40000

# Abilities are tested on this much. `prompts` is a file of your own, with the columns prompt and expected.
abilities:
  texts: 12
  prompts_per_task: 4
#  prompts: data/prompts.jsonl

thresholds:
  min_token_reduction: 0.2
  max_reference_bpb_increase: 0.02
  max_unused_new_tokens: 0.75
  # For swap and trim, which remove tokens.
  max_token_increase: 0.01
  min_parameters_saved: 0.01
  # Readiness: whether a checkpoint can be used as it is. Each compares with the base.
  max_prediction_ratio: 1.1
  max_recall_ratio: 1.5
  min_tasks_ratio: 0.95
  max_faulty_replies_increase: 0.1
  max_language_slips_increase: 0

# For the steps that run the model. With no GPU, a small one runs on the CPU; `gpus: 0` insists on that for any.
# resources: {gpus: 1, memory_gb: 32}

# A run builds add, and the recipes here. replace, expand, swap and trim are built in too, and --method must name them.
# Each recipe is one `method` partition.
recipes:
#  add-15k-refine:
#    method: add
#    extension_size: 15000
#    init:
#      method: refine
