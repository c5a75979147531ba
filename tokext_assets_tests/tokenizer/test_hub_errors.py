"""What a user is told when the Hub refuses, or is not there."""

import pytest

from tokext_assets.utils.model_files import model_folder
from tokext_assets_tests.bases import PYTHIA
from tokext_assets_tests.conftest import HINDI


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [(403, "GatedRepo", "is gated"), (404, "RepoNotFound", "Check its spelling"), (503, "", "cannot be reached")],
)
def test_each_refusal_says_which_it_is(hub, refusal, status, code, expected):
    hub.update(status=status, code=code)
    assert expected in refusal("inspect", "owner/model", HINDI)


def test_with_no_network_a_cached_model_opens_and_another_is_named(request, refusal):
    cached = model_folder(PYTHIA)
    request.getfixturevalue("hub")["close"]()
    assert model_folder(PYTHIA) == model_folder(PYTHIA, offline=True) == cached
    assert "cannot be reached" in refusal("inspect", "owner/model", HINDI)
