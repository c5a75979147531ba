import pytest

from tokext_assets.corpus.sentences import count_of_words, sentences_of, words_of


@pytest.mark.parametrize(
    "sentences",
    [
        ["今日は天気がいいので散歩に行きます。", "「明日は雨が降るでしょうか？」", "円周率は3.14だと先生が言った！"],
        ["我们今天下午去图书馆看书。", "你明天早上有没有时间来学校？"],
    ],
)
def test_a_stop_needs_no_space_after_it(sentences):
    assert sentences_of("".join(sentences)) == sentences_of(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    "words", [["日本語", "を", "話す。"], ["我们", "喜欢", "音乐，", " and", " e-mail"], ["ฉัน", "ชอบ", "กิน", "ข้าว"]]
)
def test_words_are_found_without_spaces(words):
    assert words_of("".join(words)) == words and count_of_words("".join(words)) == len(words)


def test_thai_ends_a_sentence_with_a_space():
    sentences = ["วันนี้อากาศดีมากฉันจึงออกไปเดินเล่นที่สวน", "พรุ่งนี้เราจะไปเยี่ยมคุณยายที่บ้านต่างจังหวัด"]
    assert sentences_of(" ".join(sentences)) == sentences
