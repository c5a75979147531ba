from pathlib import Path

import pytest

from tokext_assets.config.languages import load_language, profile_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import collected_warnings

# A word of each language, model-written.
WORDS = {
    "hindi": "भाषा", "marathi": "मराठी", "nepali": "नेपाली", "sanskrit": "संस्कृतम्", "bengali": "বাংলা",
    "gujarati": "ગુજરાતી", "tamil": "தமிழ்", "telugu": "తెలుగు", "kannada": "ಕನ್ನಡ", "malayalam": "അവന്\u200d",
    "punjabi": "ਪੰਜਾਬੀ", "odia": "ଓଡ଼ିଆ", "urdu": "اردو", "vietnamese": "Tiếng", "thai": "น้ำ", "khmer": "ខ្មែរ",
    "burmese": "မြန်မာ", "korean": "한국어", "arabic": "عَرَبِيّ", "ukrainian": "п’ять", "amharic": "አማርኛ",
    "georgian": "ქართული", "swahili": "Kiswahili", "japanese": "人々のコーヒー", "chinese": "汉语漢語",
    "turkish": "İçöğüış", "persian": "می‌گویم", "hebrew": "עִבְרִית", "greek": "Ελληνικά", "indonesian": "Bahasa",
    "polish": "żółćęśląźń", "czech": "příšerněžluťoučký", "russian": "ёлка",
}  # fmt: skip


def profile(tmp_path, text, name="mine"):
    (tmp_path / "languages").mkdir(exist_ok=True)
    (tmp_path / "languages" / f"{name}.yaml").write_text(text)
    return load_language(name, tmp_path)


@pytest.mark.parametrize("name", WORDS)
def test_each_shipped_profile_covers_its_words_and_has_a_streamed_corpus(name):
    language = load_language(name.upper(), Path())
    assert language.word_characters.issuperset(WORDS[name])
    assert language.script_chars.isdisjoint(WORDS[name]) == (name in ("swahili", "indonesian"))
    assert language.is_unspaced == (name in ("thai", "khmer", "burmese", "japanese", "chinese"))
    assert language.profile.corpus.hf_dataset and language.profile.corpus.streaming


def test_the_shipped_files_are_those_a_mix_and_the_domains():
    assert profile_files(Path()).keys() == {*WORDS, "indic", "code", "biomedical", "english"}
    assert load_language("indic", Path()).script_chars.issuperset("कகമ")


def test_a_name_and_a_script_are_enough_and_no_stays_a_string(tmp_path):
    assert "ක" in profile(tmp_path, "name: mine\nscript: Sinhala").script_chars
    assert profile(tmp_path, "name: no\nscript: latin\nfasttext: no", "no").profile.fasttext == "no"
    assert profile(tmp_path, "name: mine\nscript: x\nranges: [0600-0601, U+200D, 0905]").characters == set(
        "\u0600\u0601\u200dअ"
    )


def test_the_projects_file_replaces_the_shipped_one(tmp_path):
    assert profile(tmp_path, "name: hindi\nscript: thai", "hindi").scripts == ["thai"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name: mine", "script"),
        ("script: thai", "name is required"),
        ("name: other\nscript: thai", "agree"),
        ("name: mine\nscript: devnagari", "Did you mean 'devanagari'"),
        ("name: mine\nscript: thai\nranges: [0E7F-0E00]", "not a range"),
    ],
)
def test_a_broken_profile_is_named_and_stops_no_other(tmp_path, text, expected):
    with pytest.raises(UserError, match=f"mine.yaml.*{expected}"):
        profile(tmp_path, text)
    assert load_language("hindi", tmp_path).name == "hindi"


@pytest.mark.parametrize(
    ("name", "normalizer", "scripts", "count"),
    [
        ("vietnamese", "devanagari", ["devanagari"], 2),
        ("vietnamese", "nfkc", ["vietnamese_broad"], 0),
        ("hindi", "devanagari", ["devanagari", "thai"], 1),
    ],
)
def test_an_override_that_contradicts_the_language_warns(name, normalizer, scripts, count):
    with collected_warnings() as warnings:
        load_language(name, Path()).warn_of_contradictions(normalizer, scripts)
    assert len(warnings) == count
