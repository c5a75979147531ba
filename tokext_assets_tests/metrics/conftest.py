from tokext_assets_tests.embeddings.conftest import resize as resize
from tokext_assets_tests.training.conftest import trainers as trainers
