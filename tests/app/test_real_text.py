"""Spans, capitals, terms and warnings: with the released model, and with engines that behave badly."""

import random
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from benchmarks import real_text as benchmark_real_text
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from vanilla_transformer import Memory, Translator, VanillaTransformerTokenizer
from vanilla_transformer.app.pipeline import Pipeline
from vanilla_transformer.app.pipeline.glossary import Glossary
from vanilla_transformer.app.pipeline.numbers import with_units_joined
from vanilla_transformer.app.pipeline.text_model import TextModel
from vanilla_transformer.app.text.spans import protect
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.confidence import ProblemKind
from vanilla_transformer.inference.engine import Hypothesis

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "model_cards/multi30k-en-de"
TOKENIZER = Tokenizer.from_file(str(MODEL / "tokenizer.json"))
TOKENIZER.encode_special_tokens = True


class ScriptedEngine:
    """It translates by a function of the text, and its attention and scores are noise."""

    trained_length = 256

    def __init__(self, translate, directions=None, tokenizer=TOKENIZER):
        self.translate, self.tokenizer, self.noise = translate, tokenizer, np.random.default_rng(0)
        self.config = SimpleNamespace(
            directions=directions,
            tagged_targets=None,
            source_language="en",
            target_language="de",
            eos_token_id=3,
            position_encoding="sinusoidal",
        )

    def vocabulary(self):
        return {token: self.tokenizer.token_to_id(token) for token in ("1", "s", "-")}

    def encode(self, texts, target=False):
        return [self.tokenizer.encode(text) for text in texts]

    def decode(self, ids):
        return self.tokenizer.decode(ids).strip()

    def search(self, sources, beams, alpha, n_best, required, examples):
        return [[Hypothesis(self.encode([self.translate(self.decode(ids))])[0].ids, -0.1)] for ids in sources]

    def log_probabilities(self, sources, targets):
        return [-self.noise.random(len(target)) for target in targets]

    def attention(self, sources, targets):
        return [self.noise.random((len(t), len(s))) ** 4 for s, t in zip(sources, targets, strict=True)]


def through(translate, text, directions=None, terms=None):
    model = TextModel(ScriptedEngine(translate, directions), Direction("en", "de"), 4, 0.6)
    (result,) = Pipeline(model, terms and Glossary(terms)).translate([[text]])
    return result.text, result.checked().warnings


def by_everyday_tokens(translate, text, direction=None):
    """That model's vocabulary has whole tokens for more words."""
    tokenizer = Tokenizer.from_file(str(ROOT / "model_cards/everyday-en-de/tokenizer.json"))
    model = TextModel(
        ScriptedEngine(translate, tokenizer=tokenizer), direction or Direction("en", "de"), 4, 0.6
    )
    return Pipeline(model).translate([[text]])[0]


@pytest.fixture(scope="module")
def translator():
    return Translator.from_pretrained(MODEL, device="cpu")


CASES = {
    '"A dog runs on the beach. A man is playing a guitar. Two girls are dancing."': (
        '"Ein Hund rennt am Strand. Ein Mann spielt Gitarre. Zwei Mädchen tanzen."'
    ),
    'A man holds a 12" pizza. A dog runs.': 'Ein Mann hält eine 12" Pizza. Ein Hund rennt.',
    "anna@example.org": "anna@example.org",
    "</p>": "</p>",
    "- A dog runs. 🐶": "- Ein Hund rennt. 🐶",
    "  1) A dog 🐶 runs on the <a id=x>beach</a> 🙂.": "  1) Ein Hund 🐶 rennt am <a id=x>Strand</a> 🙂.",
    "\tA dog runs.\r\nA dog runs.\r\n": "\tEin Hund rennt.\r\nEin Hund rennt.\r\n",
    "A DOG RUNS ON THE BEACH.": "EIN HUND RENNT AM STRAND.",
    "A man holds a RED BALL on a BMX bike.": "Ein Mann hält einen ROTEN BALL auf einem BMX-Rad.",
    "A wo\xadman plays the gui\xadtar.": "Eine Frau spielt Gitarre.",
    "{name} is playing with %d dogs in the snow.": "{name} spielt mit %d Hunden im Schnee.",
    "A woman reads https://a.org/b on a bench.": "Eine Frau liest https://a.org/b auf einer Bank.",
    "A woman is reading <i>a book</i> on a bench.": "Eine Frau liest auf einer Bank <i>ein Buch</i>.",
    "<i>A dog runs. A <b>black</b> cat</i> sits.": "<i>Ein Hund rennt. Eine <b>schwarze</b> Katze</i> sitzt.",
    "**A man** has [a guitar](http://a.org).": "**Ein Mann** hat [eine Gitarre](http://a.org).",
    "A Man Plays The Guitar.": "Ein Mann spielt Gitarre.",
    "Two Dogs Play in the Snow.": "Zwei Hunde spielen im Schnee.",
    "A man drinks 3.5 ml of water.": "Ein Mann trinkt 3,5 ml Wasser.",
    "1,500 people watch a game.": "1.500 Menschen beobachten ein Spiel.",
    "A man has a &red ball::": "Ein Mann hat einen &roten Ball::",
    r"A man\hholds\Na red ball.": r"Ein Mann\hhält\Neinen roten Ball.",
    "A <b>d</b>og and a wo<i>ma</i>n run.": "Ein <b>Hund</b> und eine <i>Frau</i> laufen.",
    "A <ruby>dog<rt>inu</rt></ruby> runs on the beach.": "Ein <ruby>Hund<rt>inu</rt></ruby> rennt am Strand.",
    ">>de<< A dog runs on the beach.": ">>de<< Ein Hund rennt am Strand.",
    "A DOG HOLDS <b>A BALL</b> FOR {name}.": "EIN HUND HÄLT <b>EINEN BALL</b> FÜR {name}.",
}


def test_real_text_comes_out_right_whatever_is_beside_it(translator):
    assert dict(zip(CASES, translator.translate(CASES), strict=True)) == CASES


def test_numbers_and_placeholders_are_in_their_places(translator):
    texts = ["A man holds <b>a red ball</b> and {count} cups.", "A man pays 4711 dollars.", "2 dogs run."]
    cups, dollars, dogs = translator.translate(texts)
    assert re.fullmatch(r"Ein Mann hält <b>einen roten Ball</b> und .*\{count\} (Tasse|Becher)n?\.", cups)
    assert re.fullmatch(r"Ein Mann \w+ 4711 \w+\.", dollars) and dogs.startswith("2 Hunde")


class CountingEngine:
    """It counts the sentences that another engine searches."""

    def __init__(self, engine):
        self.engine, self.searches = engine, 0

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def search(self, sources, *settings):
        self.searches += len(sources)
        return self.engine.search(sources, *settings)


def counted(pipeline, text):
    """A text's checked translation, and the number of searches that it took."""
    engine = CountingEngine(pipeline.model.engine)
    (result,) = replace(pipeline, model=replace(pipeline.model, engine=engine)).translate([[text]])
    return result.checked(), engine.searches


@pytest.mark.parametrize(
    "span", ["%name%", "$t(app.name)", "%1$#@dogs@", "[X0X]", ":py:func:`fetch`", "H<sub>2</sub>O", "⟦0⟧"]
)
def test_a_span_takes_one_search_and_no_guess(translator, span):
    result, searches = counted(translator.pipeline(), f"A man gives {span} a ball.")
    assert (result.translation.count(span), result.warnings, searches) == (1, [], 1)


@pytest.mark.parametrize(
    "text",
    [
        "Anna Baker And The Dog Run Home",
        "Mr. Green gives Zbigniew and Anna Baker forty-seven [things] for the <b>NATO</b>.",
        "A MAN HAS 2.5 MILLION DOGS.",
    ],
)
def test_names_numbers_and_capitals_take_one_search(translator, text):
    assert counted(translator.pipeline(), text)[1] == 1


@pytest.mark.parametrize(
    "terms, has_memory, words, wanted",
    [
        ({"dog": "Hund"}, False, ["Hund"], 1),  # the model's own choice
        ({"dog": "Köter"}, False, ["Köter"], 2),
        (None, True, ["Herr führt", "Vierbeiner"], 2),
        ({"dog": "Hund"}, True, ["Hund"], 3),
        ({"snow": "Matsch"}, True, ["Herr führt", "Matsch"], 3),
    ],
)
def test_terms_and_a_memory_each_take_at_most_one_more_search(translator, terms, has_memory, words, wanted):
    entry = "A man is walking his dog in the park.", "Ein Herr führt seinen Vierbeiner im Park aus."
    pipeline = translator.pipeline(glossary=terms, memory=[entry] if has_memory else None)
    result, searches = counted(pipeline, "A man is walking his dog in the snow.")
    assert [word for word in words if word in result.translation] == words and searches == wanted


def test_facts_hold_in_sorbian():
    facts = {
        "Er wohnt in der Hauptstraße 7b.": ["7b"],
        "Das kostet 300 EUR.": ["300 EUR"],
        "Herr Koch hat Frau Fischer angerufen.": ["Koch", "Fischer"],
        "Das sagte Dr. Winter.": ["Winter"],
        "Herr Bauer ist krank.": ["Bauer"],
        "Er gab der Frau Blumen.": ["kwětki"],  # no title
        "Er trank eine Tasse Kaffee.": ["kofeja"],  # no name
        "Er ist siebenundvierzig Jahre alt.": ["47"],
        "Es kamen zwanzig Leute.": ["dwaceći"],  # the model knows that one
        "Die DDR und die EU.": ["NDR", "EU"],  # and that one's Sorbian name
    }
    translator = Translator.from_pretrained(ROOT / "model_cards/sorbian")
    texts = [*facts, "Anna Fischer hat Peter Koch angerufen."]
    *found, untitled = translator.translate_with_confidence(texts, target="hsb")
    assert all(fact in x.translation for x, kept in zip(found, facts.values(), strict=True) for fact in kept)
    assert not any("may be a name" in warning for x in found for warning in x.warnings)
    for name in ("Fischer", "Koch"):
        assert name in untitled.translation or f"{name!r} may be a name" in str(untitled.warnings)


@pytest.mark.parametrize(
    "number, written, wanted",
    [
        ("forty-seven", "siebenundzwanzig", "47"),
        ("two hundred and five", "zweihundert", "205"),
        ("fifty thousand", "fünfzig", "50.000"),
        ("hundreds of", "Hunderte", "Hunderte"),
        ("forty-seven-year-old", "siebenundvierzigjährig", "siebenundvierzigjährig"),
    ],
)
def test_a_number_in_words_that_the_model_has_no_token_for_becomes_digits(number, written, wanted):
    found = through(lambda text: text.replace(number, written), f"It is {number} now.")
    assert found == (f"It is {wanted} now.", [])


@pytest.mark.parametrize("written, warnings", [("zwanzig", 0), ("20", 0), ("dreißig", 1), ("viele", 1)])
def test_a_number_that_the_model_has_a_token_for_stays_a_word_and_is_compared(written, warnings):
    result = by_everyday_tokens(lambda text: text.replace("twenty", written), "It is twenty now.")
    assert result.text == f"It is {written} now."
    assert [warning.kind for warning in result.warnings] == [ProblemKind.NUMBER] * warnings


@pytest.mark.parametrize(
    "text", ["2.5 million", "2 hundred fifty", "<b>forty</b>-seven", "forty-seventh", "forty-seven-year-old"]
)
def test_a_changed_number_that_digits_cannot_replace_is_reported(text):
    found, warnings = through(lambda x: re.sub("million|fifty|forty", "sixty", x), f"It is {text} now.")
    assert "sixty" in found and [warning.split(":")[0] for warning in warnings] == ["number"]


@pytest.mark.parametrize(
    "words",
    [
        "two or three thousand",
        "between five and six thousand",
        "4 to five hundred",
        "a hundred and twenty",
        "twenty-five past three",
        "three billion",
    ],
)
def test_a_number_stays_in_words_where_digits_would_change_what_it_says(words):
    assert (
        through(lambda text: text.replace("now", "jetzt"), f"It is {words} now.")[0]
        == f"It is {words} jetzt."
    )


def test_a_title_keeps_the_possessive_of_its_name_and_a_lost_one_is_reported():
    assert (
        by_everyday_tokens(lambda x: x.replace("'s", "s"), "It is Dr. Green's.").text == "It is Dr. Greens."
    )
    assert "'Green' may be a name" in str(
        by_everyday_tokens(lambda _: "Grüns.", "It is Dr. Green's.").warnings[0]
    )


def test_a_term_beside_a_memorys_near_match_keeps_its_own_article():
    translator = Translator.from_pretrained(ROOT / "model_cards/everyday-en-de")
    options = {"glossary": {"cat": "Mieze"}, "memory": [("The bird runs.", "Der Vogel rennt.")]}
    assert translator.translate(["The cat runs."], source="en", target="de", **options)[0].startswith(
        "Die Mieze"
    )


def test_a_vocabulary_of_words_reads_title_case():
    tokenizer = VanillaTransformerTokenizer("word").train_new_from_iterator(["The girl buys the lamp."], 50)
    seen = []
    engine = ScriptedEngine(lambda text: seen.append(text) or text, tokenizer=tokenizer.backend_tokenizer)
    Pipeline(TextModel(engine, Direction("en", "de"), 4, 0.6)).translate([["The Girl Buys The Lamp."]])
    assert seen == ["The girl buys the lamp."]


def test_a_number_in_words_gives_way_to_a_term_and_may_stand_alone():
    assert "einundzwanzig" in through(str, "It is twenty-one now.", terms={"twenty-one": "einundzwanzig"})[0]
    assert through(lambda _: "Dreißig", "Thirteen") == ("13", [])


@pytest.mark.parametrize("unit", ["ml", "g", "l", "m", "t"])
def test_a_unit_stays_with_its_number_unless_it_is_a_term(unit):
    text = f"It is 3 {unit} now."
    assert through(lambda source: source.replace(f" {unit} ", " "), text)[0] == text
    assert "Einheiten" in through(str, text, terms={unit: "Einheiten"})[0]


def test_a_sentence_with_a_unit_is_found_in_the_memory(translator):
    memory = Memory([("A man drinks 3 ml.", "Ein Herr nippt 3 ml.")], source="en", target="de")
    assert translator.translate(["A man drinks 4 ml."], memory=memory) == ["Ein Herr nippt 4 ml."]


def test_a_capital_inside_a_word_is_prose_only_if_the_corpus_writes_so():
    tokenizer = VanillaTransformerTokenizer().train_new_from_iterator(["i mBaile", "my Name"] * 9, 300)
    engine = ScriptedEngine(
        lambda text: text.replace("mBaile", "town"), tokenizer=tokenizer.backend_tokenizer
    )
    (result,) = Pipeline(TextModel(engine, Direction("ga", "en"), 4, 0.6)).translate([["i mBaile myName"]])
    (sentence,) = result.sentences
    assert result.text == "i town myName" and "myName" not in sentence.input


def test_a_name_after_a_title_is_copied_but_a_noun_is_not():
    def translate(text):
        return text.replace("Koch", "cook")

    assert through(translate, "Hier ist Herr Koch.")[0] == "Hier ist Herr Koch."
    assert through(translate, "Hier wird eine Frau Koch.")[0] == "Hier wird eine Frau cook."


@pytest.mark.parametrize(
    "text, word, written, is_reported",
    [
        ("We see Anna Baker at home.", "Baker", "Bäcker", True),
        ("We see Anna Baker at home.", "Baker at", "Bakers bei", False),  # it is inflected
        ("We see Anna Baker at home.", "We see Anna Baker at home", "Мы видим Анну Бейкер", False),
        ("Call Anna Baker", "Baker", "Bäcker", True),
        ("We see Dr. Anna Baker at home.", "at", "bei", False),
        ("The American is at home.", "American", "Amerikaner", False),
        ("Bronwyn drives a red race car.", "Bronwyn", "Ein Hund", True),
        ("Bronwyn drives a red race car.", "drives", "fährt", False),
        ("Swimmers are in a lake.", "Swimmers", "Schwimmer", False),
        ("Professor Baker drives a red race car.", "Professor", "Prof.", False),
        ("Bronwyn", "Bronwyn", "Hund", False),  # there is no other text to compare its spelling with
    ],
)
def test_a_probable_name_that_the_translation_lacks_is_reported(text, word, written, is_reported):
    _, warnings = through(lambda source: source.replace(word, written), text)
    assert any("may be a name" in warning for warning in warnings) == is_reported


def test_an_abbreviation_that_the_model_knows_is_reported_if_it_becomes_a_word():
    assert "'TV' may be a name" in str(
        by_everyday_tokens(lambda _: "Sie sehen fern.", "They see TV.").warnings
    )


@pytest.mark.parametrize(
    "name, warnings", [("Mr. President", 1), ("Herr Bürgermeister", 1), ("Dr. Green", 0)]
)
def test_a_word_after_a_title_is_copied_with_a_warning_if_it_may_be_an_office(name, warnings):
    result = by_everyday_tokens(
        lambda x: re.sub("President|Bürgermeister|Green|Go", "Ja", x), f"Go on, {name}."
    )
    assert (result.text, len(result.warnings)) == (f"Ja on, {name}.", warnings)


@pytest.mark.parametrize(
    "text, translation, lost",
    [
        ("Ein Herr Jones ist da.", "A gentleman is here.", ["Jones"]),
        ("Kennst du Tom Hansen?", "Do you know Tom Jackson?", ["Hansen"]),
        ("Das hat Mwangi gesagt.", "That is what Mary said.", ["Mwangi"]),
        ("Er gibt der Frau Geld.", "He gives the woman money.", []),
        ("Das hat die Lehrerin gesagt.", "That is what the teacher said.", []),
    ],
)
def test_a_lost_name_is_told_from_a_translated_german_noun(text, translation, lost):
    result = by_everyday_tokens(lambda _: translation, text, Direction("de", "en"))
    assert re.findall(r"'(\w+)' may be a name", str([*map(str, result.warnings)])) == lost


def test_a_word_after_brackets_is_no_surname():
    assert through(lambda x: x.replace("That", "Das"), "[laughs] That is it.")[0] == "[laughs] Das is it."


def test_a_name_is_left_to_a_model_that_writes_another_script():
    engine = ScriptedEngine(lambda _: "Мистер Грин здесь.")
    (result,) = Pipeline(TextModel(engine, Direction("en", "ru"), 4, 0.6)).translate([["Mr. Green is here."]])
    assert (result.text, result.warnings) == ("Мистер Грин здесь.", [])


def test_a_word_that_is_kept_as_an_abbreviation_is_reported():
    assert through(lambda x: x.replace("The", "Die"), "The WHO is here.") == (
        "Die WHO is here.",
        ["span: 'WHO' is copied, not translated, in 'The WHO is here.'."],
    )


@pytest.mark.parametrize(
    "text, wanted",
    [
        ("Paste", ["untranslated"]),
        ("Paste <b>{name}</b> here", ["untranslated"]),
        ("My dog is 21st today.", ["ending"]),
        ("My dog is {{count}}th.", ["ending"]),
        ("My dog is 21.", []),
        ("{name} 21", []),
    ],
)
def test_what_is_left_in_the_sources_language_gets_a_warning(text, wanted):
    assert [x.split(":")[0] for x in through(lambda x: x.replace("dog", "Hund"), text)[1]] == wanted


@pytest.mark.parametrize(
    "text, written, wanted",
    [
        ("Loading...", "Laden.", "Laden..."),
        ("Save as…", "Speichern", "Speichern…"),
        ("WARNING:", "Achtung,", "ACHTUNG:"),
        ("Sure?...", "Sicher?", "Sicher?..."),
        ("Name:", "Nom :", "Nom :"),
        ("Name:", "名字：", "名字："),
    ],
)
def test_a_label_keeps_its_closing_punctuation(text, written, wanted):
    assert through(lambda _: written, text)[0] == wanted


@pytest.mark.parametrize("text", ["Tom met Green.", "Thanks, Green", "Mr. Green", "Is Sarah Green here?"])
def test_names_are_not_title_case(text):
    assert through(str, text)[0] == text


def test_the_everyday_model_keeps_names_and_translates_words_that_look_like_them():
    wanted = {
        "Is Tom in New York?": "Ist Tom in New York?",
        "Where Is The Train Station?": "Wo ist der Bahnhof?",
        "Łukasz is here.": "Łukasz ist hier.",
        "Zoe\u0308 Mu\u0308ller is in Ko\u0308ln.": "Zoë Müller ist in Köln.",
        "Speak Spanish!": "Sprich Spanisch!",
        "See you on Thursday.": "Wir sehen uns am Donnerstag.",
        "Do NOT open the door.": "Mach die Tür NICHT auf.",
    }
    translator = Translator.from_pretrained(ROOT / "model_cards/everyday-en-de")
    assert translator.translate([*wanted], target="de") == [*wanted.values()]
    assert not translator.translate_with_confidence(["Das ist Toms Haus."], target="en")[0].warnings
    (found,) = translator.translate_with_confidence(["Meet Amber at Buffalo."], target="de")
    assert all(
        name in found.translation or f"{name!r} may be" in str(found.warnings)
        for name in ("Amber", "Buffalo")
    )


def test_each_kind_of_warning_is_in_the_docs():
    page = (ROOT / "docs/translating.md").read_text("utf-8")
    assert set(re.findall(r"(?m)^\| `(\w+):`", page)) == {kind.name.lower() for kind in ProblemKind}


@pytest.mark.parametrize(
    "text", ["$3.<sup>99</sup>", "1,<b>500</b>", "macOS", "[name]", "«Name»", "Łukasz", "Mr. Zbigniew"]
)
def test_what_a_model_would_break_is_kept_whole(text):
    found, _ = through(
        lambda x: re.sub(r"[][«»,]|(?<!Mr)\.|macOS|Łukasz|Zbigniew", "", x), f"He has {text} now"
    )
    assert found == f"He has {text} now"


def test_a_rare_name_that_an_unsure_model_loses_is_reported():
    engine = ScriptedEngine(lambda source: source.replace("Zbigniew", "Zweig"))
    search = engine.search
    engine.search = lambda *args: [[replace(best, score=-4.0)] for (best,) in search(*args)]
    (result,) = Pipeline(TextModel(engine, Direction("en", "de"), 4, 0.6)).translate(
        [["He has Zbigniew now"]]
    )
    assert "'Zbigniew' may be a name" in str(result.warnings)


def test_a_translation_starts_with_a_capital_if_its_source_does():
    assert [through(str.lower, text)[0] for text in ("“Go on.”", "go on.")] == ["“Go on.”", "go on."]


@pytest.mark.parametrize(
    "written, kind",
    [
        ("Twelve men and a woman are sitting on a bench, and 27 dogs are running on the beach.", "number"),
        ("Twelve men and a woman are sitting on a <bench, and six cats are running on the beach.", "span"),
        ("Twelve men and a woman are sitting.", "omission"),
    ],
)
def test_a_translation_that_gains_or_loses_something_gets_a_warning(written, kind):
    source = "Twelve men and a woman are sitting on a bench, and six dogs are running on the beach."
    assert [warning.split(":")[0] for warning in through(lambda _: written, source)[1]] == [kind]


def test_a_models_own_placeholders_are_the_stand_ins_and_a_users_stay_text():
    tokenizer = VanillaTransformerTokenizer().train_new_from_iterator(
        ["a dog"], 300, placeholders=["⟦0⟧", "⟦1⟧"]
    )
    seen = []
    engine = ScriptedEngine(
        lambda text: seen.append(text) or f"{text} so", tokenizer=tokenizer.backend_tokenizer
    )
    engine.config.placeholders = ["⟦0⟧", "⟦1⟧"]
    text = "a ⟦1⟧ dog (%name% and a@b.org)"
    (result,) = Pipeline(TextModel(engine, Direction("en", "de"), 4, 0.6)).translate([[text]])
    assert seen == ["a ⟦0⟧ dog ( ⟦1⟧ and 8)"] and result.text == f"{text} so"


def test_plain_sentences_are_the_bare_models_and_the_bare_model_is_not_protected(translator):
    texts = [
        "A man in a T-shirt isn't here, is he?",
        'A sign says "stop" (in red).',
        "a dog",
        "It costs 4711.",
    ]
    ours, bare = translator.translate(texts), translator.translate(texts, split_sentences=False)
    assert ours[:3] == bare[:3] and "4711" in ours[3] and "4711" not in bare[3]


def test_a_span_that_an_engine_leaves_out_is_put_in_with_a_warning():
    found, warnings = through(lambda text: text.replace("8 ", ""), "The men buy {count} shoes.")
    assert found.count("{count}") == 1 and warnings == ["span: The place of '{count}' is a guess."]


@pytest.mark.parametrize(
    "english, german",
    [
        ("1,500 people", "1.500 people"),
        ("It is 1,250.5% more, or $4,711.50.", "It is 1.250,5% more, or $4.711,50."),
        ("It is 3.5 miles, 1.5–2.5 hours or 0.125.", "It is 3,5 miles, 1,5–2,5 hours or 0,125."),
        ("1,500.25", "1.500,25"),
        ("Use Python 3.11 or version 2.5 now, from 10.30 pm on 1.2.2024.", None),
        ("At 3.30 in the park, use numpy 1.26 on page 3.11 of iOS 17.4 tomorrow.", None),
        ("It is 2.5 km, 1.5 million or 3.50 dollars.", "It is 2,5 km, 1,5 million or 3,50 dollars."),
        ("Call 10.0.0.1 with 1,2,3 and v1.5 or `1,500`.", None),
    ],
)
def test_a_quantity_gets_the_target_languages_separators_and_a_label_does_not(english, german):
    text, warnings = through(str, english)
    assert text == (german or english) and [x.split(":")[0] for x in warnings] == ["untranslated"] * any(
        map(str.isalpha, english)
    )


@pytest.mark.parametrize(
    ("text", "language", "span"),
    [("Add 200 g now", "en", "200 g"), ("Wait 5 s.", "en", "5 s"), ("Je 5 s nami", "hsb", "5")],
)
def test_a_letter_is_its_numbers_unit_unless_it_is_a_word(text, language, span):
    assert with_units_joined(protect([text]), language, lambda _: False)[1].text == span


def test_placeholders_that_are_filled_by_order_keep_it():
    def backwards(text):
        return " ".join(reversed(text.split()))

    assert re.findall("%.", through(backwards, "Give %s to %d men and %f cats")[0]) == ["%s", "%d", "%f"]


def test_cherokee_is_not_text_in_capitals():
    seen = []
    assert through(lambda source: seen.append(source) or "Small words.", "ᎣᏏᏲ ᎢᎦ.")[0] == "Small words."
    assert seen == ["ᎣᏏᏲ ᎢᎦ."]


@pytest.mark.parametrize("text", ["我在NATO工作。", "The WHO and the IT men.", "It is 300 EUR.", "300 EUR"])
def test_an_abbreviation_is_kept_and_is_not_text_in_capitals(text):
    found, _ = through(lambda _: "Small words.", text)
    assert set(re.findall("[A-Z]{2,}", found)) == set(re.findall("[A-Z]{2,}", text))


def test_marks_for_feet_and_inches_stay_with_their_numbers():
    def drop_marks(text):
        return re.sub("['\"]", "", text)

    assert through(drop_marks, "It is 4' long.")[0] == "It is 4' long."
    assert through(drop_marks, 'It is 4" long.')[0] == 'It is 4" long.'


def test_each_branch_of_an_icu_message_is_translated_and_a_broken_one_is_reported(translator):
    (found,) = translator.translate(["A man has {n, plural, one {a dog} other {# dogs}}."])
    assert found == "Ein Mann hat {n, plural, one {einen Hund} other {# Hunde}}."
    text = "{n, plural, one {a dog} other}"
    assert through(str.upper, text) == (text, [f"span: The words in {text!r} are not translated."])


def test_every_source_of_a_model_with_several_directions_has_its_tag():
    seen = []
    text = "A DOG has {count} cups. A <b>cat</b> sits. Go."
    through(lambda source: seen.append(source) or "x", text, [["en", "de"], ["en", "fr"]])
    assert len(seen) == 3 and all(source.startswith(">>de<< ") for source in seen)


TERMS = {"dog": "Köter", "man": "Person", "ice cream": "Speiseeis", "ice": "Eis", "Windows 11": "Fenster 11"}
WITH_TERMS = {
    "A dog runs on the beach.": "Ein Köter rennt am Strand.",
    "An old man is sitting on a bench.": "Eine alte Person sitzt auf einer Bank.",
    "Two girls eat ice cream.": "Zwei Mädchen essen Speiseeis.",
    "A girl uses Windows 11 on a bench.": "Ein Mädchen benutzt Fenster 11 auf einer Bank.",
    "A BLACK <b>DOG</b> RUNS.": "EIN SCHWARZER <b>KÖTER</b> RENNT.",
    "Dog": "Köter",
    "Two dogs run. dog.example.org {dog}": "Zwei Hunde rennen. dog.example.org {dog}",
}


def test_a_glossarys_terms_take_the_place_of_the_models_words(translator):
    assert dict(zip(WITH_TERMS, translator.translate(WITH_TERMS, glossary=TERMS), strict=True)) == WITH_TERMS


def test_a_term_that_the_model_chooses_anyway_changes_nothing_and_an_edit_is_noticed(translator):
    terms, text = {"dog": "Hund"}, ["A dog is playing with a cat."]
    assert translator.translate(text, glossary=terms) == translator.translate(text)
    terms["dog"] = "Katze"
    assert translator.translate(text, glossary=terms)[0].count("Katze") == 2


def test_a_term_in_a_compound_does_not_take_the_rest_of_it_away(translator):
    (found,) = translator.translate(["A man opens a guitar case."], glossary={"guitar": "Klampfe"})
    assert "Klampfe" in found and "koffer" in found.lower()
    racket = ["A man holds a tennis racket."]
    (own,), (other,) = (
        translator.translate_with_confidence(racket, glossary={"tennis": term})
        for term in ("Tennis", "Squash")
    )
    assert (own.translation, own.warnings) == ("Ein Mann hält einen Tennisschläger.", [])
    assert translator.translate(racket, glossary={"racket": "Schläger"}) == [own.translation]
    assert "Squash" in other.translation and other.warnings[0].startswith("term:")


def test_a_term_may_be_two_sentences():
    terms = {"Thank you. See you soon.": "Danke. Bis bald."}
    assert through(str, "Go. Thank you. See you soon. Stop.", terms=terms)[0] == "Go. Danke. Bis bald. Stop."


def test_another_form_of_a_term_is_reported_unless_the_model_used_the_term():
    def warnings(written):
        return through(lambda _: written, "Ende des Antrags.", terms={"Antrag": "motion"})[1]

    assert warnings("End of the request.")[0].startswith("term: 'Antrags'") and not warnings(
        "End of motions."
    )


def test_a_term_with_capitals_needs_them():
    assert through(str, "Apple sells an apple.", terms={"Apple": "X"})[0].count("X") == 1


def test_a_term_matches_however_its_accents_and_apostrophes_are_typed():
    found, _ = through(str, "A boy’s bike is at a cafe\u0301.", terms={"boy's bike": "X", "café": "Y"})
    assert "X" in found and "Y" in found


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_the_inputs_encoding_does_not_garble_a_glossary(tmp_path, encoding):
    (tmp_path / "terms.tsv").write_text("dog\tKöter\n", encoding)
    glossary = Glossary.from_file(tmp_path / "terms.tsv", Direction("en", "de"), "latin-1")
    assert glossary.entries == {"dog": {"dog": "Köter"}}


def test_a_tag_that_takes_a_placeholder_out_of_order_is_reported(translator):
    texts = ['A woman is reading <a href="%s">a book</a> on <a id="%d">a bench</a>.']
    (found,) = translator.translate_with_confidence(texts)
    assert re.findall("%.", found.translation) == ["%d", "%s"] and "changed order" in found.warnings[0]


def test_a_glossary_that_cannot_be_obeyed_is_refused(translator):
    with pytest.raises(UserError, match="needs two texts"):
        translator.translate(["A dog."], glossary={"dog": " "})
    with pytest.raises(UserError, match="split_sentences"):
        translator.translate(["A dog."], glossary=TERMS, split_sentences=False)


@pytest.mark.parametrize(
    "source, written, repeats",
    [
        ("A man wins.", "Ein Mann in den Sieg in den Sieg.", True),
        ("A man wins.", "Ein Mann, Mann, Mann.", True),
        ("A train.", "Eine Eisenbahnbahnbahn.", True),
        ("Women who run.", "Frauen, die die Straße mit einem Hut und mit einem Hund queren.", False),
        ("Go, go, go!", "Los, los, los!", False),
    ],
)
def test_repetition_that_is_not_the_sources_gets_a_warning(source, written, repeats):
    assert [x.split(":")[0] for x in through(lambda _: written, source)[1]] == ["repetition"] * repeats


BEHAVIOURS = [
    lambda text: text,
    lambda text: "",
    lambda text: "Wort",
    lambda text: f"{text} {text}",
    lambda text: " ".join(random.Random(0).sample(text.split(), len(text.split()))),
    lambda text: re.sub(r"\d", "", text),
    lambda text: text.replace(" ", ""),
]
SPANS = ["{count}", "%s", "anna@example.org", "4711", "🐶", "`a b`", "<img>", "<br>", "https://a.org/b"]
LEAVES = st.sampled_from([*SPANS, "a", "dog", "RED", "runs.", "The", ",", '"', "(", "你", "\r\n"])
TEXTS = st.recursive(
    st.lists(LEAVES, max_size=5).map(" ".join),
    lambda inner: st.lists(inner | inner.map("<@>{}</@>".format), max_size=4).map(" ".join),
    max_leaves=8,
)


def parents(text):
    """Each tag's enclosing tags. It fails unless they are well nested."""
    opened, found = [], {}
    for slash, name in re.findall(r"<(/?)(t\d+)>", text):
        if slash:
            assert opened.pop() == name
        else:
            assert name not in found
            found[name] = [*opened]
            opened.append(name)
    assert not opened
    return found


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(TEXTS, st.sampled_from(BEHAVIOURS), st.sampled_from([None, {"dog": "Köter", "red": "Köter"}]))
def test_whatever_the_model_writes_spans_and_terms_come_out_and_tags_nest_as_they_did(text, behaviour, terms):
    opened = []

    def number(tag):
        if tag[0] == "</@>":
            return f"</t{opened.pop()}>"
        opened.append(tag.start())
        return f"<t{tag.start()}>"

    text = re.sub("</?@>", number, text)
    found, _ = through(behaviour, text, terms=terms)
    assert not terms or found.lower().count("köter") >= text.count("dog") + text.count("RED")
    assert [found.count(span) for span in [*SPANS, "\r\n"]] == [text.count(span) for span in [*SPANS, "\r\n"]]
    assert parents(found) == parents(text)


def test_an_exact_match_is_used_for_a_text_a_line_or_a_sentence_and_is_not_doubtful(translator):
    memory = Memory(source="en", target="de")
    memory.add("Xyzzy plugh. Frobnicate it.", "Beides in einem.")
    memory.add("Quux costs 30 euros for {name}.", "Für {name} kostet Quux 30 Euro.")
    cases = {
        "Xyzzy plugh. Frobnicate it.": "Beides in einem.",
        "A dog runs.\nXyzzy plugh. Frobnicate it.": "Ein Hund rennt.\nBeides in einem.",
        '- "Quux costs 1,500 euros for %s." A dog runs on the beach.': (
            '- "Für %s kostet Quux 1.500 Euro." Ein Hund rennt am Strand.'
        ),
    }
    results = translator.translate_with_confidence(cases, memory=memory)
    assert [result.translation for result in results] == [*cases.values()]
    assert not any(result.is_doubtful for result in results)
    assert results[0].match == (1, "Xyzzy plugh. Frobnicate it.", "Beides in einem.") and not results[1].match
    assert translator.translate([*cases][:1], memory=memory, split_sentences=False) == ["Beides in einem."]


def test_the_benchmark_runs(trained, capsys):
    parts = ["spans", "tags", "capitals", "changes", "confidence", "time"]
    benchmark_real_text.main(["--model", str(trained), "--data", "sample", "--lines", "8", "--only", *parts])
    printed = capsys.readouterr().out
    assert "| number | between words | 8 | 100.0% |" in printed and "| familiar | 8 |" in printed
    assert "Capitals: 100.0%" in printed
    flags = "--data sample --lines 8 --only capitals --without capitals titles names numbers"
    benchmark_real_text.main(["--model", str(trained), *flags.split()])
    assert "Capitals: 0.0%" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("written", "warned"), [("a (b) „c“ d", False), ("a (b „c“ d", True), ("a (b) c", True)]
)
def test_a_lost_bracket_or_quote_gets_a_warning(written, warned):
    _, warnings = through(lambda _: written, 'The (old) "dog" isn’t here')
    assert any("lost a bracket" in warning for warning in warnings) == warned


def test_an_empty_translation_is_doubtful_however_sure_the_model_is():
    model = TextModel(ScriptedEngine(lambda _: ""), Direction("en", "de"), 4, 0.6)
    (result,) = Pipeline(model).translate([["A dog runs."]])
    assert result.confidence < 0.45 and str(*result.warnings).startswith("empty: ")
