"""Translating a document with a function of its text in place of a model."""

from vanilla_transformer.app.documents import read_document
from vanilla_transformer.app.text import icu
from vanilla_transformer.app.text.spans import as_text, protect
from vanilla_transformer.data.directions import Direction


def translated(path, translate=str, target="de", encoding="utf-8", existing=None):
    """`translate` gets each run of text between two spans."""
    document = read_document(path, encoding, Direction("en", target), existing)
    return document.write([translated_pieces(unit.pieces, translate, target) for unit in document.units])


def translated_pieces(pieces, translate, target="de"):
    message = icu.split(pieces, target)
    texts = [protect(text) for text in message.texts]
    return message.join([[translate(x) if isinstance(x, str) else x for x in text] for text in texts])


def texts(path):
    """What a model would be given."""
    return [as_text(unit.pieces) for unit in read_document(path, "utf-8", Direction("en", "de")).units]


def written(folder, name, text, encoding="utf-8"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def dog(text):
    return text.replace("dog", "Hund")
