"""A file gets the same correction, and keeps its form, however an editor has saved it."""

import codecs

import pytest

from tests.files.test_jobs import corrected, written

TEXTS = {
    "a.py": "# coding: {coding}\nx = [{word}]\nSFTConfig('{word}', tf32=True,\n  overwrite_output_dir=True,\n  seed=1)",
    "a.yaml": "base_model: a/b\nadapter: lora  # {word}\nname: [{word}]\ntf32: &t true\nbf16: *t\n",
    "a.sh": "# {word}\nX={word} pip install -U \\\n  torch \\\n  peft\n",
    "requirements.txt": "# coding: {coding}\ntorch==2.4.0  # {word}\nbitsandbytes==0.41.0\n",
}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(
    ("coding", "word", "mark"),
    [
        ("cp1252", "café", b""),
        ("shift_jis", "ｱ表", b""),  # Its last byte is a backslash.
        ("big5", "功", b""),
        ("gbk", "模型", b""),
        ("cp1251", "шаг", b""),
        ("utf-8", "模型", codecs.BOM_UTF8),
        ("utf-16-le", "模型", codecs.BOM_UTF16_LE),
        ("utf-16-be", "模型", codecs.BOM_UTF16_BE),
    ],
)
def test_a_file_from_windows_gets_the_same_correction(tmp_path, name, coding, word, mark):
    def from_windows(text):
        return mark + text.replace("coding: utf-8", f"coding: {coding}").replace("\n", "\r\n").encode(coding)

    plain = TEXTS[name].format(coding="utf-8", word=word)
    expected = from_windows(corrected(written(tmp_path, **{name: plain})).decode())
    assert corrected(written(tmp_path, **{name: from_windows(plain)})) == expected
