"""From real text to sentences that a model can translate, and back. Nothing here imports PyTorch."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import regex

from ...documents.segments import Segment, join, segment
from ...documents.spans import Pieces, Span, as_text
from ..confidence import CheckedTranslation, check
from ..text_model import TextModel
from .capitals import TWO_CAPITALS, in_usual_case, is_all_capitals, restore_case
from .glossary import Glossary
from .placement import SHARE, Placer
from .terms import translate_with_terms
from .words import model_text, parse

# Words inside braces, as in ICU's `{n, plural, one {# file} other {# files}}`.
HOLDS_LANGUAGE = regex.compile(r"\{\w+, *(?:plural|select|choice)|^\{ ?\p{L}+(?: \p{L}+)+[.!?]? ?\}$")
# Single quotes are left out, since they are also apostrophes.
ENCLOSING = regex.compile(r"""[[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"]--[‘’‚]]""", regex.V1)


@dataclass
class Result:
    pieces: Pieces
    confidence: float
    warnings: list[str]
    sentences: list[CheckedTranslation] = field(default_factory=list)


def translate_texts(
    texts: Iterable[Pieces], model: TextModel, glossary: Glossary | None = None, fragments: bool = False
) -> list[Result]:
    """`fragments` says that a text with no final punctuation is meant so, as a heading or a label is."""
    source, target = model.direction
    segmented = [segment(text, source, model.wrap) for text in texts]
    sentences = [part.sentence for segments in segmented for part in segments if part.sentence]
    if glossary:
        sentences = [*map(glossary.mark, sentences)]
    is_plain = [*map(_is_plain, sentences)]
    plain = iter(_translate_plain([s for s, flag in zip(sentences, is_plain, strict=True) if flag], model))
    rich = iter(_translate_rich([s for s, flag in zip(sentences, is_plain, strict=True) if not flag], model))
    translations = (next(plain if flag else rich) for flag in is_plain)
    results = []
    for segments in segmented:
        done = [next(translations) if part.sentence else Result([], 1.0, []) for part in segments]
        written = [
            _without_added_stop(part.sentence, each.pieces) if fragments and part.sentence else each.pieces
            for part, each in zip(segments, done, strict=True)
        ]
        checked = []
        for part, translation, each in zip(segments, written, done, strict=True):
            warnings = each.warnings + _source_warnings(part, model)
            if _count_enclosing(translation) < _count_enclosing(part.sentence):
                name = as_text(part.sentence)[:60]
                warnings.append(f"span: The translation of {name!r} has lost a bracket or a quotation mark.")
            if part.sentence or warnings:
                checked.append(
                    CheckedTranslation(as_text(translation or part.before), each.confidence, warnings)
                )
        warnings = [warning for each in checked for warning in each.warnings]
        confidence = min(each.confidence for each in done)
        results.append(Result(join(segments, written, source, target), confidence, warnings, checked))
    return results


def alternatives(
    texts: list[str], model: TextModel, glossary: Glossary | None, count: int
) -> list[list[str]]:
    """The `count + 1` best translations of each text that is one plain sentence. Other texts have none."""
    segmented = [segment([text], model.direction.source, model.wrap) for text in texts]
    wanted = {}
    for index, segments in enumerate(segmented):
        sentences = [part.sentence for part in segments if part.sentence]
        if len(sentences) == 1 and _is_plain(glossary.mark(sentences[0]) if glossary else sentences[0]):
            wanted[index] = as_text(sentences[0])
    found = replace(model, beams=max(model.beams, count + 1)).translate([*wanted.values()], count + 1)
    results: list[list[str]] = [[] for _ in texts]
    for index, outputs in zip(wanted, found, strict=True):
        for text in dict.fromkeys(output.text for output in outputs if output.ended):
            written: list[Pieces] = [[text] if part.sentence else [] for part in segmented[index]]
            results[index].append(as_text(join(segmented[index], written, *model.direction)))
    return results


def _is_plain(sentence: Pieces) -> bool:
    text = sentence[0]
    return len(sentence) == 1 and isinstance(text, str) and not TWO_CAPITALS.search(text)


def _translate_plain(sentences: list[Pieces], model: TextModel) -> list[Result]:
    texts = [*map(as_text, sentences)]
    return [
        Result([output.text], *check(text, output))
        for text, (output,) in zip(texts, model.translate(texts), strict=True)
    ]


def _translate_rich(sentences: list[Pieces], model: TextModel) -> list[Result]:
    """Those with spans, terms or capitals."""
    parsed = [*map(parse, sentences)]
    recased = [in_usual_case(words, model) for words, _ in parsed]
    candidates = translate_with_terms([words for words, _ in recased], model)
    to_align = [i for i, (_, markup) in enumerate(parsed) if markup or recased[i][1]]
    found = model.align([(candidates[i].source, candidates[i].target) for i in to_align])
    alignments = dict(zip(to_align, found, strict=True))
    results = []
    for i, ((words, markup), best) in enumerate(zip(parsed, candidates, strict=True)):
        alignment = alignments.get(i, np.zeros((len(best.target), len(words))))
        in_capitals = is_all_capitals(words) | (alignment[:, recased[i][1]].sum(axis=1) > SHARE)
        target = restore_case(words, best.target, in_capitals.tolist(), model.direction.target)
        placer = Placer(best.source, target, alignment)
        pieces = placer.write(markup)
        confidence, warnings = check(model_text(words), best.output)
        warnings += [
            f"span: The place of {span.text[:60]!r} is a guess." for span in best.guessed + placer.doubtful
        ]
        if _positional(pieces) != _positional(sentences[i]):  # a tag that holds one goes with its words
            warnings.append(f"span: The placeholders of {as_text(sentences[i])[:60]!r} have changed order.")
        results.append(Result(pieces, confidence, warnings))
    return results


def _count_enclosing(pieces: Pieces) -> int:
    """Languages differ in which brackets and quotes they use, so any one stands for any other."""
    return sum(len(ENCLOSING.findall(piece)) for piece in pieces if isinstance(piece, str))


def _positional(pieces: Pieces) -> list[str]:
    return [piece.text for piece in pieces if isinstance(piece, Span) and piece.is_positional]


def _without_added_stop(sentence: Pieces, translation: Pieces) -> Pieces:
    texts = [[x if isinstance(x, str) else "x" * x.is_word for x in each] for each in (sentence, translation)]
    source, target = ("".join(parts).rstrip() for parts in texts)
    if not (source[-1].isalnum() and regex.search(r"[^.\d][.。]$", target)):
        return translation
    last = max(i for i, text in enumerate(texts[1]) if text.strip())
    return [*translation[:last], texts[1][last].rstrip()[:-1], *translation[last + 1 :]]


def _source_warnings(part: Segment, model: TextModel) -> list[str]:
    warnings = [
        f"span: The words in {piece.text[:60]!r} are not translated."
        for piece in (*part.before, *part.sentence, *part.after)
        if isinstance(piece, Span) and HOLDS_LANGUAGE.search(piece.text)
    ]
    if part.parts > 1:
        warnings.append(
            f"split: {as_text(part.sentence or part.before)[:60]!r} is longer than the model's "
            f"{model.max_tokens} tokens, so it is translated in {part.parts} parts."
        )
    return warnings
