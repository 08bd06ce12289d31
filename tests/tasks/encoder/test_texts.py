import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tasks.encoder.texts import read_texts

EXPECTED = ("Café, please", "two")


def read(folder, name, content, column=None):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_texts(str(path), column)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Café, please\n\n  two  "),
        ("a.txt", "Café, please\r\ntwo\r\n".encode("utf-16")),
        ("a.txt", '{"text": "Café, please"}\n{"text": "two"}'),
        ("a.csv", 'id,text\n1,"Café, please"\n2,\n3,two\n'),
        ("a.CSV", "\ufeffText ;label\r\nCafé, please;1\r\n;\r\ntwo;0\r\n"),
        ("a.csv", 'Export of May\n\nid,sentence,\n1,"Café, please",\nid,sentence,\n2,two,\n'),
        ("a.csv", 'text\n"Café, please"\ntwo\n'),
        ("a.tsv", "label\ttext\n1\tCafé, please\n0\ttwo\n"),
        ("a.jsonl", '{"id": 1, "text": "Caf\\u00e9, please", "query": "x"}\n\n{"text": null}\n"two"\n'),
        ("a.json", '[\n {"Text": "Café, please"},\n {"Text": "two"}\n]'),
    ],
)
def test_forms_of_the_same_texts(tmp_path, name, content):
    assert read(tmp_path, name, content) == EXPECTED


def test_a_named_column(tmp_path):
    assert read(tmp_path, "a.csv", "text,Body\nno,yes\n", "body") == ("yes",)
    assert read(tmp_path, "a.jsonl", '{"text": "no", "body": "yes"}', "body") == ("yes",)


@given(
    st.lists(st.text('ab ,;"\n\t|é\u2028{', min_size=1).map(str.strip).filter(bool), min_size=1), st.data()
)
def test_what_a_writer_wrote_is_read_back(tmp_path_factory, texts, data):
    folder, table = tmp_path_factory.mktemp("texts"), io.StringIO()
    writer = csv.writer(table, delimiter=data.draw(st.sampled_from(",;\t")))
    writer.writerows([["id", "text"], *enumerate(texts)])
    lines = "\n".join(json.dumps({"text": text}, ensure_ascii=False) for text in texts)
    assert read(folder, "a.csv", table.getvalue()) == read(folder, "a.jsonl", lines) == tuple(texts)


@pytest.mark.parametrize(
    ("name", "content", "column", "words"),
    [
        ("a.txt", " \n", None, "holds no text"),
        ("a.csv", "id,text\n", None, "holds no text"),
        ("a.txt", "café".encode("cp1252"), None, "not UTF-8"),
        ("a.txt", "x", "body", "text_column needs"),
        ("a.csv", "id,body\n1,x", None, "cannot tell .* 'id', 'body'; name one with text_column="),
        ("a.csv", "question,sentence\nx,y", None, "cannot tell"),
        ("a.csv", "id,body\n1,x", "bdy", "no single 'bdy' among 'id', 'body'"),
        ("a.csv", "id,text\n1,one\n2,two, three", None, "line 3 has more fields"),
        ("a.csv", "id,text\n1,one\nmore\n", None, "line 3 has fewer fields"),
        ("a.csv", 'id,text\n1,"open\n2,x', None, "line 2 has a stray quote"),
        ("a.jsonl", '{"text": "x"}\n{"text": x}', None, "line 2 is not valid JSON"),
        ("a.jsonl", '{"text": "x"}\n\n{"body": "x"}', None, "line 3, cannot tell"),
        ("a.jsonl", '{"text": ["x"]}', None, "not a string"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, name, content, column, words):
    with pytest.raises(ValueError, match=f"{name}: .*{words}"):
        read(tmp_path, name, content, column)
