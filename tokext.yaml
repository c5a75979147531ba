# Every key applies to all recipes. A recipe, or an override given to `tokext run`, can set it again.
base_model: HuggingFaceTB/SmolLM2-135M  # A Hub id, id@revision, or a folder.
# extension_size: 8k
# corpora: {hindi: {path: data/hindi.jsonl}}  # Unset: the language's default corpus, streamed.
# reference_corpus: {path: data/english.jsonl}  # What it must not forget. Unset: text that the base writes.
# device: cuda
# adapt: {tokens: auto}  # Trains the model, which takes hours on a large one.
# serving: {enabled: true}  # Times it beside its base.
recipes:  # A run builds `add`, and these.
#  add-large: {extension_size: 30k}
