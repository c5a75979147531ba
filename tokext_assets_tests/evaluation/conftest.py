from tokext_assets_tests.checkpoint.conftest import resize as resize
from tokext_assets_tests.training.conftest import trainers as trainers
