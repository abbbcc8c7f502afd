"""Compare a Marian model, as this package opens it, with stock Transformers' own.

    python scripts/check_marian.py Helsinki-NLP/opus-mt-en-de sentences.txt more.txt

It counts the texts whose token ids differ, among the files' lines and random mixtures of scripts, spaces and
ligatures, and gives the largest difference in a log-probability.
"""

import argparse
import random
from pathlib import Path

import torch
from transformers import AutoTokenizer, MarianMTModel

from vanilla_transformer import Translator

AWKWARD = [
    *["</s>", "<unk>", "<pad>", "<s>", ">>fra<<", ">>", "<<", "▁", "\0", "\ufffd", "👩‍👩‍👧", "🙂"],
    *[" ", "  ", "\t", "\n", "\r", "\xa0", "\u200b", "\ufeff", "\u3000", "\u2028"],
    *["ﬁ", "ﬄ", "½", "Ａ", "ｶﾞ", "e\u0323\u0302", "\u0301", "\u1112\u1161\u11ab", "مَّ", "नमस्ते"],
    *["....", "000", "---", "www", "The", " man"],  # a repeated character can be cut in equally likely ways
]


def awkward_texts(count: int) -> list[str]:
    rng = random.Random(0)

    def piece() -> str:
        if rng.random() < 0.6:
            return rng.choice(AWKWARD)
        return chr(rng.choice([rng.randrange(0x250), rng.randrange(0xD800), rng.randrange(0x1F300, 0x1F700)]))

    return ["".join(piece() for _ in range(rng.randrange(14))) for _ in range(count)]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a folder or a Hub id")
    parser.add_argument("files", nargs="*", type=Path, help="text, with a sentence on each line")
    args = parser.parse_args()
    ours = Translator.from_pretrained(args.model, device="cpu")
    tokenizer, model = AutoTokenizer.from_pretrained(args.model), MarianMTModel.from_pretrained(args.model)
    texts = [line for file in args.files for line in file.read_text("utf-8").split("\n")] + awkward_texts(
        10_000
    )
    for side in ("text", "text_target"):
        found, wanted = (
            each(**{side: texts}, verbose=False).input_ids for each in (ours.tokenizer, tokenizer)
        )
        differing = sum(a != b for a, b in zip(found, wanted, strict=True))
        print(f"As {side}: the ids of {differing:,} of {len(texts):,} texts differ.")
    batch = tokenizer(
        texts[:16], text_target=texts[16:32], padding=True, truncation=True, return_tensors="pt"
    )
    words = [i for i in range(model.config.vocab_size) if i != ours.model.config.impossible_token_id]
    found, wanted = (each(**batch).logits[..., words].log_softmax(-1) for each in (ours.model, model.float()))
    print(f"Log-probabilities differ by at most {(found - wanted).abs().max():.1e}.")


if __name__ == "__main__":
    main()
