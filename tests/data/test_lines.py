import gzip
import io
import os
import sys

import pytest

from vanilla_transformer.errors import UserError
from vanilla_transformer.runtime.files import MAX_LINE, read_lines


@pytest.mark.parametrize(
    "raw", [b"a\n\nb\n", b"a\r\rb", b"a\n\nb", b"a\r\n\r\nb\r\n", b"\xef\xbb\xbfa\n\nb\n"]
)
def test_line_ends_and_byte_order_mark_are_dropped(tmp_path, raw):
    (tmp_path / "text").write_bytes(raw)
    (tmp_path / "text.gz").write_bytes(gzip.compress(raw))
    assert list(read_lines(tmp_path / "text")) == list(read_lines(tmp_path / "text.gz")) == ["a", "", "b"]


def test_standard_input_yields_a_line_before_the_next_arrives(monkeypatch):
    output, entry = os.pipe()
    os.set_blocking(output, False)  # reading ahead fails the test instead of hanging it
    with open(output, encoding="ascii") as stdin, open(entry, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        lines = read_lines(None)
        for line in ["Tür\rauf", "zu"]:
            pipe.write(line.encode() + b"\n")
            assert next(lines) == line


def test_an_over_long_line_is_refused_without_reading_it_all(monkeypatch):
    stream = io.BytesIO(b"a" * MAX_LINE + b"\r\n" + b"b" * 5 * MAX_LINE)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    with pytest.raises(UserError, match="standard input, line 2: longer than 1,000,000"):
        list(read_lines(None))
    assert stream.tell() < 3 * MAX_LINE


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_read_only_when_named(tmp_path, encoding):
    path = tmp_path / "text.de"
    path.write_bytes("Tür\nTor\n".encode(encoding))
    assert list(read_lines(path, encoding)) == ["Tür", "Tor"]
    with pytest.raises(UserError, match=r"text\.de is not utf-8.*--encoding"):
        list(read_lines(path))


@pytest.mark.parametrize(
    "name, raw, encoding, message",
    [
        ("text", None, "utf-8", "Cannot read .*text: No such file"),
        ("text.gz", b"plain", "utf-8", "Not a gzipped file"),
        ("text.gz", gzip.compress(b"text\n" * 99, mtime=0)[:-9], "utf-8", "ended before"),
        ("text", "ab\n".encode("utf-16-le"), "utf-8", "--encoding"),
        ("text", b"a", "utf-99", "not a known text encoding"),
    ],
)
def test_an_unreadable_file_gets_a_message_with_the_cause(tmp_path, name, raw, encoding, message):
    if raw is not None:
        (tmp_path / name).write_bytes(raw)
    with pytest.raises(UserError, match=message):
        list(read_lines(tmp_path / name, encoding))


@pytest.mark.parametrize("where", ["text", "text.gz", None])
@pytest.mark.parametrize("encoding, bad", [("utf-8", b"\xe9"), ("utf-16", b"\x00\xd8"), ("cp1252", b"\x81")])
@pytest.mark.parametrize("more", ["", "x\nlater\n"])
def test_the_lines_before_a_bad_byte_come_first(tmp_path, monkeypatch, where, encoding, bad, more):
    good = [f"Tür {number}" for number in range(300)]
    raw = "\n".join([*good, "caf"]).encode(encoding) + bad + more.encode(encoding.replace("16", "16-le"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(raw)))
    if where:
        (tmp_path / where).write_bytes(gzip.compress(raw) if where.endswith(".gz") else raw)
    lines = read_lines(where and tmp_path / where, encoding)
    assert [next(lines) for _ in good] == good
    with pytest.raises(UserError, match=f"{where or 'standard input'} is not {encoding} text at line 301"):
        next(lines)


def test_the_lines_before_the_cut_in_a_gzip_file_come_first(tmp_path):
    (tmp_path / "text.gz").write_bytes(gzip.compress(b"text\n" * 300)[:-4])
    lines = read_lines(tmp_path / "text.gz")
    assert [next(lines) for _ in range(300)] == ["text"] * 300
    with pytest.raises(UserError, match=r"text\.gz, line 301"):
        next(lines)
