"""The inputs that several stages need."""

from tokext_assets.pipeline.stage import Input

BASE_TOKENIZER = Input(
    "base_tokenizer",
    "the base's tokenizer",
    lambda step: step.inputs.base_tokenizer(step.base_model),
    asset="base_tokenizer",
    of_base=True,
)
BASE_WEIGHTS = Input(
    "base_weights",
    "the base's weights",
    lambda step: step.inputs.base_weights(step.base_model),
    asset="base_weights",
    of_base=True,
)
