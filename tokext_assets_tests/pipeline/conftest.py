from tokext_assets_tests.training.conftest import trainers as trainers
