"""`sample`: a synthetic English-German corpus, generated from a small model-written grammar.

To translate it a model must learn agreement (articles and adjectives follow gender and case, verbs follow
number) and reordering (the German verb comes first, second or last, depending on the clause).
"""

import random

SIZES = {"train": 5_000, "validation": 150, "test": 150}

# English, German, gender (p for plural)
SUBJECTS = """man Mann m, teacher Lehrer m, cook Koch m, woman Frau f, sister Schwester f, aunt Tante f,
    child Kind n, girl Mädchen n, men Männer p, women Frauen p, children Kinder p, friends Freunde p"""
OBJECTS = """ball Ball m, table Tisch m, key Schlüssel m, hat Hut m, lamp Lampe f, bag Tasche f, cup Tasse f,
    clock Uhr f, book Buch n, picture Bild n, shirt Hemd n, bicycle Fahrrad n, shoes Schuhe p"""
ADJECTIVES = "small klein, old alt, tired müd, young jung, friendly freundlich"
OBJECT_ADJECTIVES = "small klein, old alt, new neu, red rot, green grün, heavy schwer"
# The infinitive, third person singular and past participle, in English and then in German
VERBS = """see sees seen sehen sieht gesehen, buy buys bought kaufen kauft gekauft,
    find finds found finden findet gefunden, carry carries carried tragen trägt getragen,
    sell sells sold verkaufen verkauft verkauft, wash washes washed waschen wäscht gewaschen,
    hide hides hidden verstecken versteckt versteckt, bring brings brought bringen bringt gebracht"""
# English and German, singular and plural
AUXILIARIES = "has have hat haben, can can kann können, must must muss müssen, will will wird werden"
ADVERBS = "Perhaps Vielleicht, Now Jetzt, Unfortunately Leider, Hopefully Hoffentlich"
OPENINGS = [("I know", "Ich weiß"), ("We hope", "Wir hoffen"), ("He says", "Er sagt")]

# The German article and the adjective's ending, by gender. Only the masculine changes in the accusative.
DEFINITE = {"m": ("der", "e"), "f": ("die", "e"), "n": ("das", "e"), "p": ("die", "en")}
INDEFINITE = {"m": ("ein", "er"), "f": ("eine", "e"), "n": ("ein", "es")}


def sample_splits() -> dict[str, list[tuple[str, str]]]:
    """The (English, German) pairs of each split: always the same, and no sentence occurs twice."""
    rng = random.Random(2017)
    unique: dict[tuple[str, str], None] = {}
    while len(unique) < sum(SIZES.values()):
        english, german = _sentence(rng)
        unique[english[0].upper() + english[1:], german[0].upper() + german[1:]] = None
    pairs = list(unique)
    rng.shuffle(pairs)  # the short sentences ran out early
    return {split: [pairs.pop() for _ in range(size)] for split, size in SIZES.items()}


def _sentence(rng: random.Random) -> tuple[str, str]:
    who, wer, plural = _noun_phrase(rng, SUBJECTS, ADJECTIVES, accusative=False)
    what, was, _ = _noun_phrase(rng, OBJECTS, OBJECT_ADJECTIVES, accusative=True)
    see, sees, seen, sehen, sieht, gesehen = _pick(rng, VERBS)
    if rng.random() < 0.4:
        auxiliary, verb, last = "do" if plural else "does", see, ""
        predicate, finite = (see, sehen) if plural else (sees, sieht)
    else:
        forms = _pick(rng, AUXILIARIES)
        auxiliary, finite = forms[plural], forms[2 + plural]
        verb, last = (seen, f" {gesehen}") if forms[0] == "has" else (see, f" {sehen}")
        predicate = f"{auxiliary} {verb}"
    clause = f"{who} {predicate} {what}"
    perhaps, vielleicht = _pick(rng, ADVERBS)
    i_know, ich_weiss = rng.choice(OPENINGS)
    return rng.choice(
        [
            (f"{clause}.", f"{wer} {finite} {was}{last}."),
            (f"{perhaps} {clause}.", f"{vielleicht} {finite} {wer} {was}{last}."),
            (f"{auxiliary} {who} {verb} {what}?", f"{finite} {wer} {was}{last}?"),
            (f"{i_know} that {clause}.", f"{ich_weiss}, dass {wer} {was}{last} {finite}."),
        ]
    )


def _noun_phrase(rng: random.Random, nouns: str, adjectives: str, accusative: bool) -> tuple[str, str, bool]:
    """The phrase in English and in German, and whether it is plural."""
    english, german, gender = _pick(rng, nouns)
    definite = gender == "p" or rng.random() < 0.6
    artikel, ending = (DEFINITE if definite else INDEFINITE)[gender]
    if accusative and gender == "m":
        artikel, ending = "den" if definite else "einen", "en"
    if rng.random() < 0.4:
        adjective, stem = _pick(rng, adjectives)
        english, german = f"{adjective} {english}", f"{stem}{ending} {german}"
    article = "the" if definite else "an" if english[0] in "aeiou" else "a"
    return f"{article} {english}", f"{artikel} {german}", gender == "p"


def _pick(rng: random.Random, entries: str) -> list[str]:
    return rng.choice(entries.split(",")).split()
