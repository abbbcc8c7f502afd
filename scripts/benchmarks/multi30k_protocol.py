"""Score translations as papers on Multi30k do, beside plain sacreBLEU.

Papers lower-case the text, normalise its punctuation, tokenise it with Moses (escaping on), and take BLEU
with no further tokenising. For example:
    python scripts/benchmarks/multi30k_protocol.py --model runs/multi30k --data bentrevett/multi30k \\
        --split test
"""

import argparse
from collections.abc import Iterable, Sequence

from sacrebleu.metrics import BLEU
from sacremoses import MosesPunctNormalizer, MosesTokenizer

from vanilla_transformer import Translator
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.inference.metrics import score


def as_published(texts: Iterable[str], language: str) -> list[str]:
    normalise, tokenise = MosesPunctNormalizer(language).normalize, MosesTokenizer(language).tokenize
    return [tokenise(normalise(text.lower()), escape=True, return_str=True) for text in texts]


def published_bleu(translations: Sequence[str], references: Sequence[str], language: str) -> float:
    bleu = BLEU(tokenize="none", force=True)
    return bleu.corpus_score(as_published(translations, language), [as_published(references, language)]).score


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--split", default="validation")
    parser.add_argument("--beams", type=int, help="the model's by default")
    parser.add_argument("--length-penalty", type=float, help="the model's by default")
    args = parser.parse_args(argv)
    translator = Translator.from_pretrained(args.model)
    source, target = translator.model.config.source_language, translator.model.config.target_language
    _, pairs = load_corpus(args.data, source, target).evaluation_split(args.split)
    search = {"beams": args.beams, "length_penalty": args.length_penalty}
    translations = translator.translate(pairs["source"], split_sentences=False, **search)
    plain = score(translations, pairs["target"], target)
    print(f"sacreBLEU {plain['bleu']:.2f} ({plain['signature']}), chrF {plain['chrf']:.2f}")
    print(f"Published protocol {published_bleu(translations, pairs['target'], target):.2f}")


if __name__ == "__main__":
    main()
