"""The one text reader, through the two studies that use it."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tasks.encoder.texts import read_texts
from tasks.kv.prompts.files import read_passages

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
    if name != "a.txt":
        assert tuple(passage.text for passage in read_passages(tmp_path / name)) == EXPECTED


@pytest.mark.parametrize(
    "texts",
    [
        ['"Best purchase of the year', "The hinge broke in a week", 'Fits a laptop of 15"', "Fine"],
        ['"Great" is too strong a word', "Fine"],
        ['"Never closed', "Fine"],
        ['"Great"', 'Fits a 15" laptop'],
        ['He said ""no""', '"', "Fine"],
    ],
)
@pytest.mark.parametrize("row", ["{}\t1", "pos\t{}", "7\t{}\tpos"])
def test_quotes_in_an_unquoted_tsv_are_text(tmp_path, texts, row):
    header = "\t".join("sentence" if cell == "{}" else "other" for cell in row.split("\t"))
    assert read(tmp_path, "a.tsv", "\n".join([header, *map(row.format, texts)])) == tuple(texts)


@given(st.lists(st.text('ab "', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_an_unquoted_tsv_never_loses_a_row(tmp_path_factory, texts):
    texts = [text for text in texts if text.strip('" ')] + ["last"]
    content = "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)
    assert len(read(tmp_path_factory.mktemp("texts"), "a.tsv", content)) == len(texts)


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.tsv", 'text\tlabel\n"one\n""two"""\t1\n"a\tb"\t0\n', ('one\n"two"', "a\tb")),
        ("a.tsv", '"text"\t"label"\n"a\t1\nb"\t"0"\n"c"\t"1"\n', ("a\t1\nb", "c")),
        ("a.csv", 'id,text\n1,"Hello\nworld, again"\n', ("Hello\nworld, again",)),
        ("a.csv", 'text\n"one\ntwo"\n', ("one\ntwo",)),
        ("a.csv", "text\nhello world\nfoo; bar\n", ("hello world", "foo; bar")),
        ("a.csv", "id,text\n#1,'tis the dogs'\n2,'a'\n", ("'tis the dogs'", "'a'")),
        ("a.tsv", 'text\tlabel\n"a ""b"""\t1\n""\t""\n', ('a "b"',)),
    ],
)
def test_quoted_fields_stay_whole(tmp_path, name, content, texts):
    assert read(tmp_path, name, content) == texts


def test_a_named_column(tmp_path):
    assert read(tmp_path, "a.csv", "text,Body\nno,yes\n", "body") == ("yes",)
    assert read(tmp_path, "a.jsonl", '{"text": "no", "body": "yes"}', "body") == ("yes",)


@given(
    st.lists(st.text('ab ,;"\n\t|é\u2028{', min_size=1).map(str.strip).filter(bool), min_size=1), st.data()
)
def test_what_a_writer_wrote_is_read_back(tmp_path_factory, texts, data):
    folder, table = tmp_path_factory.mktemp("texts"), io.StringIO()
    # A quoted text with both tabs and line breaks can be the very bytes of several unquoted TSV rows.
    could_be_rows = any("\t" in text and "\n" in text for text in texts)
    writer = csv.writer(table, delimiter=data.draw(st.sampled_from(",;" if could_be_rows else ",;\t")))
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
        ("a.csv", 'text,label\n"Best,1\nBroke,0\nFits 15",1\n', None, "line 2 begins either"),
        ("a.tsv", 'text\n"Best\nBroke\nFits 15"\n', None, "line 2 begins either"),
        ("a.jsonl", '{"text": "x"}\n{"text": x}', None, "line 2 is not valid JSON"),
        ("a.jsonl", '{"text": "x"}\n\n{"body": "x"}', None, "line 3, cannot tell"),
        ("a.jsonl", '{"text": ["x"]}', None, "not a string"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, name, content, column, words):
    with pytest.raises(ValueError, match=f"{name}: .*{words}"):
        read(tmp_path, name, content, column)
