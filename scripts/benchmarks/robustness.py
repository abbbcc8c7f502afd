"""How the bare network, with no text handling, takes other cases, joined sentences and unseen names.

For example:
    python scripts/benchmarks/robustness.py --model MODEL --data DATA --source en --target de
"""

import argparse
import json
import random
import re

from vanilla_transformer import Translator
from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.inference.metrics import score

# A model-written list of real names, so it owes nothing to the way in which training invents its own
NAMES = """
Adebayo Akiko Anselm Aurelio Bartosz Bronwyn Chidi Cosmin Dagmar Dimitrios Eamon Eszter Farouk Fenella
Giulietta Gunnar Hamish Haruto Ignatius Ilkay Jarmila Joaquín Kwame Kyung Leocadia Lupita Magnus Mwangi
Nadezhda Nguyen Odalys Oluwaseun Priyanka Przemek Quentin Rasheed Ruxandra Siobhan Søren Tadeusz
Thandiwe Ulrike Umberto Vikram Volodymyr Wanjiru Wojciech Ximena Xavier Yevgenia Yusuf Zbigniew Zsófia
Okonkwo Featherstone Papadopoulos Lindqvist McAllister Rautenberg Villanueva
""".split()  # noqa: SIM905
NAME, NUMBER = r"\b[A-Z][a-z]{2,}\b(?!['’-])", r"(?<![\w.,:])\d+(?![.,:]?\w)"


def measure(
    translator: Translator, direction: Direction, pairs: list[tuple[str, str]], seen: set[str]
) -> dict:
    """`seen` holds the words of the training pairs."""
    rng = random.Random(0)

    def translate(texts: list[str]) -> list[str]:
        return translator.translate(texts, **direction._asdict(), split_sentences=False)

    def bleu(changed: list[tuple[str, str]]) -> float:
        return round(
            score(translate([x for x, _ in changed]), [y for _, y in changed], direction.target)["bleu"], 1
        )

    def copied(pattern: str, strings: list[str]) -> str:
        """Each string takes the place of a name or number that the source and the reference share."""
        trials, strings = [], [string for string in strings if string not in seen]
        for source, target in pairs * 10:  # few sentences have a number
            shared = [x for x in re.finditer(pattern, source) if re.findall(pattern, target).count(x[0]) == 1]
            if shared and len(trials) < 300:
                place, string = rng.choice(shared), rng.choice(strings)
                trials.append((source[: place.start()] + string + source[place.end() :], string))
        found = translate([text for text, _ in trials]) if trials else []
        right = sum(
            string in re.findall(r"\w+", text) for (_, string), text in zip(trials, found, strict=True)
        )
        return f"{right} of {len(trials)}"

    def title(text: str) -> str:
        return " ".join(word[:1].upper() + word[1:] for word in text.split())

    return {
        "As written": bleu(pairs),
        "Title Case": bleu([(title(x), y) for x, y in pairs]),
        "No full stop": bleu([(x.removesuffix("."), y.removesuffix(".")) for x, y in pairs]),
        "Two joined": bleu(
            [(f"{a} {c}", f"{b} {d}") for (a, b), (c, d) in zip(pairs[::2], pairs[1::2], strict=False)]
        ),
        "Names copied": copied(NAME, NAMES),
        "Numbers copied": copied(NUMBER, [str(rng.randrange(10 ** rng.randint(3, 6))) for _ in range(500)]),
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "data", "source", "target"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--split", default="validation")
    args = parser.parse_args(argv)
    splits = load_corpus(args.data, args.source, args.target).splits
    seen = {word for pair in scan(splits["train"]) for word in re.findall(r"\w+", " ".join(pair))}
    direction, translator = Direction(args.source, args.target), Translator.from_pretrained(args.model)
    print(json.dumps(measure(translator, direction, list(scan(splits[args.split])), seen)))


if __name__ == "__main__":
    main()
