"""Looking translations up. `test_guidance.py` has what a memory does to a model's translations."""

import sys
import threading
from pathlib import Path

import pytest

from vanilla_transformer.app.memory.memory import Index, Memory, open_memories
from vanilla_transformer.app.text.spans import Kind, Span, as_text, protect
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.errors import UserError

EN_DE = Direction("en", "de")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def memory_of(*pairs, source="en", target="de"):
    memory = Memory(source=source, target=target)
    for pair in pairs:
        memory.add(*pair)
    return memory


def approved(memory, text, direction=EN_DE):
    found = memory.exact(protect([text]), direction)
    return found and as_text(found[0])


@pytest.mark.parametrize(
    "source, target, text, expected",
    [
        ("A dog runs.", "Ein Hund rennt.", " A  dog\xa0runs.\n", " Ein Hund rennt.\n"),
        ("It’s a café.", "Ein Ca\xadfé.", "It's a cafe\u0301.", "Ein Ca\xadfé."),
        ("A dog runs.", "Ein Hund\nrennt.", "A dog runs.", "Ein Hund rennt."),
        ("One\ntwo", "Eins\nzwei", "One\ntwo", "Eins\nzwei"),
        ("I see 2 dogs.", "Ich sehe zwei Hunde.", "I see 2 dogs.", "Ich sehe zwei Hunde."),
        ("Page 3 of 10", "Von 10 Seiten die 3.", "Page 10 of 3", "Von 3 Seiten die 10."),
        ("Pay $30 now.", "Zahle jetzt 30 $.", "Pay $45 now.", "Zahle jetzt 45 $."),
        ("1,500 men, 3 dogs", "1 500 Mann, 3 Hunde", "1,500 men, 4 dogs", "1 500 Mann, 4 Hunde"),
        ("Mail a@b.org now.", "Schreib a@b.org an.", "Mail c@d.com now.", "Schreib c@d.com an."),
        ("Hi {name}!", "{name}, hallo!", "Hi %(user)s!", "%(user)s, hallo!"),
        ("<b>Go</b> <b>on</b>", "<b>Geh</b> <b>los</b>", "<i>Go</i> <i>on</i>", "<i>Geh</i> <i>los</i>"),
        ('Say "hi".', "Sag „hallo“.", "Say “hi”.", "Sag „hallo“."),
        ("Page {a} of {b}", "Seite {a}/{b}", "Page %d of %u", "Seite %d/%u"),
        ("Get A4 now.", "Hol A40.", "Get A5 now.", None),
        ("共有3个文件", "3 Dateien", "共有12个文件", "12 Dateien"),
        (
            "A dog runs. A cat sleeps.",
            "Ein Hund rennt. Eine Katze döst.",
            "A cat sleeps.",
            "Eine Katze döst.",
        ),
        ("Run 5 miles.", "Laufe 5 Meilen (8 km).", "Run 5 miles.", "Laufe 5 Meilen (8 km)."),
        # These are no exact matches.
        ("Run 5 miles.", "Laufe 5 Meilen (8 km).", "Run 20 miles.", None),
        ("Heat to 350 °F.", "Auf 350 °F (175 °C) erhitzen.", "Heat to 450 °F.", None),
        ("A dog runs.", "Ein Hund rennt.", "A dog runs?", None),
        ("May I?", "Darf ich?", "may I?", None),
        ("I see 2 dogs.", "Ich sehe zwei Hunde.", "I see 3 dogs.", None),
        ("At 3 we go.", "Um 15 Uhr gehen wir.", "At 4 we go.", None),
        ("Page 5 of 5", "Seite 5 von 5", "Page 4 of 5", None),
        ("Pay $30 now.", "Zahle jetzt 30 $.", "Pay €30 now.", None),
        ("Give {a} to {b}", "Gib {b} das {a}", "Give %d to %s", None),
        ("Stop. The dog runs far away.", "Halt, der Hund rennt. Weit weg.", "Stop.", None),
    ],
)
def test_an_exact_match_comes_back_as_approved_with_the_texts_own_spans(source, target, text, expected):
    assert approved(memory_of((source, target)), text) == expected


def test_a_documents_markup_is_put_back_or_the_entry_is_not_used():
    tags = Span("<b class='x'>", Kind.OPEN, "b", True), Span("</b>", Kind.CLOSE, "b", True)
    pieces = ["A ", tags[0], "dog", tags[1]]
    translation, match = memory_of(("A <b>dog</b>", "<b>Hund</b> & <hr>")).exact(pieces, EN_DE)
    assert translation[:3] == [tags[0], "Hund", tags[1]] and as_text(translation[3:]) == " & <hr>"
    assert not translation[-1].is_markup  # what the entry adds is text
    assert match == (1.0, "A <b>dog</b>", "<b>Hund</b> & <hr>")
    assert memory_of(("A <b>dog</b>", "Ein Hund")).exact(pieces, EN_DE) is None


def test_a_wrapped_sentence_matches_and_is_wrapped_again():
    soft = Span("\n", Kind.MARK, is_markup=True)
    memory = memory_of(("A man plays a guitar.", "Ein Mann spielt auf der Gitarre."), ("Go on", "Weiter"))
    assert memory.exact(["A man plays", soft, "a guitar."], EN_DE)[0] == [
        "Ein Mann spielt",
        soft,
        "auf der Gitarre.",
    ]
    assert memory.exact(["Go", soft, "on"], EN_DE) is None


def test_the_newest_entry_wins_in_both_directions_until_it_is_taken_back():
    Path("old.csv").write_text("Deutsch;Englisch\nKöter;dog\nTöle;dog\nKatze;cat\n", encoding="utf-8")
    Path("empty.jsonl").touch()
    memory = Memory(["old.csv", "empty.jsonl", [("dog", "Wauwau")]], source="en", target="de")
    memory.add("dog", "Hund")
    memory.add("hound", "Hund")
    assert len(memory) == 6
    assert memory.match("Hund", source="de") == (1.0, "Hund", "hound")
    for target in ["Hund", "Wauwau", "Töle", "Köter"]:
        assert approved(memory, "dog") == target
        assert [match.target for match in memory.similar(["a dog"], EN_DE)[0]] == [target]
        memory.remove("dog", target)
    assert memory.match("dog") is memory.match("Töle", target="en") is None
    assert approved(memory, "Katze", Direction("de-AT", "eng")) == "cat"
    with pytest.raises(UserError, match="holds en and de, so it cannot be used to translate en to fr"):
        memory.prepare(Direction("en", "fr"))


def test_a_newer_sentence_wins_inside_an_older_paragraph():
    paragraph = "A man sleeps. A woman reads.", "Ein Herr schläft. Eine Dame liest."
    memory = memory_of(("A woman reads.", "Ein Weib liest."), paragraph, ("A man sleeps.", "Ein Kerl pennt."))
    assert approved(memory, paragraph[0]) == "Ein Kerl pennt. Eine Dame liest."
    memory.remove("A man sleeps.", "Ein Kerl pennt.")
    assert approved(memory, paragraph[0]) == paragraph[1]


def test_the_dates_of_a_tmx_file_say_which_entry_is_newest():
    unit = '<tu {}><tuv xml:lang="en"><seg>dog</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'.format
    units = unit('creationdate="20010101T000000Z" changedate="20240101T000000Z"', "Hund")
    units += unit('creationdate="20200101T000000Z"', "Köter") + unit("", "Töle")
    Path("m.tmx").write_text(f"<tmx><body>{units}</body></tmx>", encoding="utf-8")
    assert approved(Memory("m.tmx", source="en", target="de"), "dog") == "Hund"


def test_the_very_same_text_wins_over_a_newer_one_with_other_numbers():
    memory = memory_of(("Page 1", "Titelseite"), ("Page 2", "Seite 2"), ("Page 3", "Seite drei"))
    assert [approved(memory, f"Page {n}") for n in (1, 3, 9)] == ["Titelseite", "Seite drei", "Seite 9"]


@pytest.mark.parametrize(
    "near, far, text",
    [
        ("The black dog runs home.", "The cat runs.", "The brown dog runs home."),
        ("我今天想去北京看朋友。", "他明天想看电影。", "我明天想去北京看朋友。"),
        ("ฉันชอบกินข้าวผัดมาก", "ฉันไปโรงเรียน", "ฉันชอบกินข้าวต้มมาก"),
    ],
)
def test_near_matches_are_ranked_in_any_script(near, far, text):
    (found,) = memory_of((near, "near"), (far, "far"), ("Unrelated", "none")).similar([text], EN_DE)
    assert [match.target for match in found] == ["near", "far"]
    assert 1 > found[0].score > 0.7 > found[1].score


@pytest.mark.parametrize(
    "text", ['dog" OR terms:* AND (', "row:[0 TO 9] dog^9 -dog", "dog\0" * 9, "dog " * 9999]
)
def test_query_syntax_is_only_text(text):
    memory = memory_of((f"{text} too", "Hund"), ("cat", "Katze"))
    assert [match.target for match in memory.similar([text], EN_DE)[0]] == ["Hund"]
    assert memory.match("*") is memory.match("") is None


@pytest.mark.parametrize("pair", [("", "a"), ("a", " "), ("a", None), ("\ud800", "a")])
def test_an_entry_needs_two_texts(pair):
    with pytest.raises(UserError, match="two texts"):
        memory_of(pair)


def test_near_matches_cover_different_parts_of_the_text_and_small_words_make_none():
    rivals = [(f"The old fisherman sings {word}", "first half") for word in "abcdefghij"]
    memory = memory_of(("beside harbour walls", "second half"), *rivals)
    found, none = memory.similar(["The old fisherman sings beside harbour walls", "The tax is due"], EN_DE)
    assert [match.target for match in found[:2]] == ["first half", "second half"]
    assert none == []


def test_the_index_is_built_once_and_again_if_it_is_damaged(monkeypatch):
    built, update = [], Index.update
    monkeypatch.setattr(
        Index, "update", lambda self, entries: [built.append(self.folder), update(self, entries)]
    )
    pairs = [(f"Only in {Path.cwd().name}", "Nur hier")]
    for damage in [False, True, False]:
        assert approved(Memory(pairs, source="en", target="de"), pairs[0][0]) == "Nur hier"
        if damage:
            assert len(built) == 1
            store = next(built[0].glob("*.store"))
            store.unlink()  # one of tantivy's threads may still have it mapped, and would crash if it shrank
            store.write_bytes(b"damaged")
    assert len(built) == 2


def test_threads_look_up_while_others_add():
    memory, found = memory_of(), []

    def work(name):
        for word in "abc":
            memory.add(f"{name} {word}", word)
            found.append(approved(memory, f"{name} {word}") == word)

    threads = [threading.Thread(target=work, args=[name]) for name in ("one", "two", "three")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [True] * 9


def test_each_corpus_serves_the_directions_whose_languages_it_has():
    Path("de.csv").write_text("en,de\ndog,Hund\n")
    Path("fr.csv").write_text("fr,en\nchien,dog\n")
    Path("bare.csv").write_text("dog,Hund\n")
    directions = [EN_DE, Direction("en", "fr"), EN_DE.reverse]
    memories = open_memories(["de.csv", "fr.csv"], directions)
    found = [
        approved(memories[way], text, way)
        for way, text in zip(directions, ["dog", "dog", "Hund"], strict=True)
    ]
    assert found == ["Hund", "chien", "dog"]
    with pytest.raises(UserError, match="fr.csv"):
        open_memories(["de.csv", "fr.csv"], [EN_DE, EN_DE.reverse])
    with pytest.raises(UserError, match="reads the same for en to de as for en to fr"):
        open_memories("bare.csv", directions)


def test_a_memory_whose_entries_are_all_empty_on_one_side_is_refused():
    Path("half.tsv").write_text("Hello\t\nGood night\t\n")
    with pytest.raises(UserError, match="half.tsv holds no sentence pairs"):
        Memory("half.tsv", source="en", target="de")


@pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's limit on the size of a file.")
def test_an_index_that_cannot_be_written_is_reported_with_its_disk(monkeypatch):
    import resource

    update, limits = Index.update, resource.getrlimit(resource.RLIMIT_FSIZE)

    def update_with_no_room(*args):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            update(*args)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(Index, "update", update_with_no_room)
    with pytest.raises(
        UserError, match="Cannot cache .* could not be written.* The disk that holds .* MB free"
    ):
        Memory([(f"No room {i}", f"Kein Platz {i}") for i in range(500)], source="en", target="de")
