"""Prompts of an exact length, and the user's files."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tasks.kv.models.source import locate
from tasks.kv.prompts.files import Passage, read_passages
from tasks.kv.prompts.maker import PromptMaker

LINES = '{"text": "café one"}\n{"prompt": "two", "id": 7}\n'


@pytest.fixture(scope="module")
def llava(tiny):
    return locate(tiny("llava"))


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(input_len=st.integers(2, 400), num_images=st.integers(0, 3), batch_size=st.integers(1, 4))
def test_token_counts_are_exact(llava, input_len, num_images, batch_size):
    prompts = PromptMaker(llava, input_len, num_images, None, "cpu").batch(batch_size)
    images = prompts.ids == llava.config.image_token_id
    assert (~images).sum(1).tolist() == [input_len] * batch_size
    assert images.sum(1).tolist() == [prompts.image_tokens] * batch_size == [16 * num_images] * batch_size
    assert all(images[:, span.start : span.stop].eq(span.image).all() for span in prompts.spans)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", LINES.encode()),
        ("a.JSONL", LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.jsonl", LINES.encode("utf-16")),
        ("a.txt", LINES.encode()),
        ("a.json", '[\n "café one",\n {"Text": "two"}\n]'.encode()),
    ],
)
def test_every_spelling_of_jsonl_reads_the_same(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read_passages(tmp_path / name) == [Passage("café one"), Passage("two")]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": "b"\n', "line 3 is not valid JSON"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}\n', "line 2, cannot tell .* call it .text."),
        ("a.jsonl", b'{"text": "a", "images": 3}', "list of file names"),
        ("a.txt", "one\ncafé".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.txt", b" \n", "holds no text"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read_passages(tmp_path / name)


def test_a_text_is_cut_into_consecutive_prompts(llava, tmp_path, trial):
    text = "The baker sold the wooden chair at noon. A sailor found the blue map by the river last winter."
    (file := tmp_path / "a.txt").write_text(text)
    maker = PromptMaker(llava, 8, 0, str(file), "cpu")
    assert maker.batch(2).ids.flatten().tolist() == maker.encode(text)[:16]
    assert trial(prompts=str(file), input_len=8, batch_size=5)["distinct_prompts"] == 2
    with pytest.raises(ValueError, match="too short"):
        PromptMaker(llava, 100, 0, str(file), "cpu").batch(1)


def test_a_records_images_reach_the_model(llava, tmp_path):
    Image.new("RGB", (50, 40), "red").save(tmp_path / "red.png")
    (file := tmp_path / "a.jsonl").write_text('{"text": "The baker sold the chair.", "images": ["red.png"]}')
    red, green, blue = PromptMaker(llava, 4, 1, str(file), "cpu").batch(1).pixels[0, 0]
    assert red.min() > 1 and max(green.max(), blue.max()) < -1
    with pytest.raises(ValueError, match="too few images"):
        PromptMaker(llava, 4, 2, str(file), "cpu").batch(1)
