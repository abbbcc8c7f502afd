"""`--teacher`."""

import shutil
from pathlib import Path

import pytest
from probes import in_small_chunks
from runs import command, launch, quick_train, record, write_corpus

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.lineage import Card
from vanilla_transformer.training import api, distillation

PAIRS = sample_splits()["train"]
BOTH_WAYS = Path(__file__).parents[2] / "model_cards/everyday-en-de"


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


@pytest.fixture
def taught(monkeypatch, tmp_path):
    """The pairs that the last run trained on. The cache starts empty."""
    pairs, real = [], api.fit

    def fit(run):
        pairs[:] = [pair for each in run.mixture.train.values() for pair in scan(each)]
        real(run)

    monkeypatch.setattr(api, "fit", fit)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    return pairs


def test_the_student_gets_the_teachers_sure_translations_and_no_scored_sentence(trained, tmp_path, taught):
    corpus = write_corpus(tmp_path / "corpus")
    write(corpus / "train.de", [f"Falsch {number}." for number in range(60)])
    new, (scored, _) = [source for source, _ in PAIRS[100:110]], PAIRS[-1]
    text = write(tmp_path / "text", [*new, scored, scored.replace(".", "!"), "qq zz xx ww qz", "man " * 300])
    run = quick_train(corpus, tmp_path / "run", teacher=trained, monolingual=text, steps=2)
    sources = [*(source for source, _ in PAIRS[:60]), *new]
    assert taught == list(
        zip(sources, Translator.from_pretrained(trained).translate_whole(sources), strict=True)
    )
    facts = run.record["teacher"]
    assert facts["translated"] == 73 and facts["dropped"] >= 2 and not facts["is_agreement"]
    assert facts["student"]["bleu"] == run.scores["validation"]["bleu"] < 50 < facts["teacher"]["bleu"]
    assert facts["student"]["megabytes"] == pytest.approx(run.record["parameters"] * 4e-6)


def test_text_in_the_target_language_is_back_translated_and_the_terms_are_carried(corpus, tmp_path, taught):
    text = write(tmp_path / "text.de", ["Ich habe Hunger."])
    quick_train(corpus, tmp_path / "run", teacher=BOTH_WAYS, monolingual=text, steps=1)
    assert taught[-1] in [("I'm hungry.", "Ich habe Hunger."), ("I am hungry.", "Ich habe Hunger.")]
    card, its_own = (Card.read(folder / "README.md") for folder in (tmp_path / "run", BOTH_WAYS))
    assert card.metadata["license"] == its_own.metadata["license"] and "Tatoeba" in card.text
    assert "its teacher, `everyday-en-de`" in card.text and str(BOTH_WAYS.parent) not in str(card)


def test_with_no_pairs_the_score_is_called_agreement(exported, tmp_path, capsys):
    argv = command("", tmp_path / "run", f"--teacher {exported}", "--steps 2")
    argv[1:3] = ["--monolingual", str(write(tmp_path / "news.en", [source for source, _ in PAIRS[:80]]))]
    for _ in range(2):
        assert main(argv) == 0
        printed = capsys.readouterr()
        assert "validation, agreement with the teacher" in printed.out and "is read as en" in printed.err
    assert main(["train", f"--settings={tmp_path / 'run/run.json'}", f"--output={tmp_path / 'again'}"]) == 1
    assert "needs `teacher` too" in capsys.readouterr().err
    card, found = Card.read(tmp_path / "run/README.md"), record(tmp_path / "run")
    assert "agreement with the teacher" in card.text and "model-index" not in card.metadata
    assert found["teacher"]["teacher"]["bleu"] == pytest.approx(100) and found["data"]["pairs"] == 76
    assert (
        main(["train", f"--continue={tmp_path / 'run'}", "--steps=3", f"--output={tmp_path / 'more'}"]) == 0
    )


def test_translating_resumes_and_is_cached_until_the_teacher_changes(
    corpus, trained, tmp_path, taught, monkeypatch
):
    calls, real, teacher = (
        [],
        distillation.usable_translations,
        shutil.copytree(trained, tmp_path / "teacher"),
    )

    def translate(search, texts, least):
        if len(calls) == 2:
            calls.append("stopped")
            raise KeyboardInterrupt
        calls.append(len(texts))
        return real(search, texts, least)

    monkeypatch.setattr(distillation, "CHUNK", 25)
    monkeypatch.setattr(distillation, "usable_translations", translate)
    with pytest.raises(KeyboardInterrupt):
        quick_train(corpus, tmp_path / "a", teacher=teacher, steps=1)
    for name in "ab":
        quick_train(corpus, tmp_path / name, teacher=teacher, steps=1)
    moved = shutil.copytree(teacher, tmp_path / "moved")
    quick_train(corpus, tmp_path / "longer", teacher=moved, continue_from=tmp_path / "a", steps=2)
    assert calls == [25, 25, "stopped", 10]
    model = Translator.from_pretrained(teacher).model
    model.lm_head.weight.data *= 1.01
    model.save_pretrained(teacher)
    quick_train(corpus, tmp_path / "c", teacher=teacher, steps=1)
    assert calls[4:] == [25, 25, 10]
    with pytest.raises(UserError, match="not the model that this run began with"):
        quick_train(corpus, tmp_path / "d", continue_from=tmp_path / "a", steps=2)


def test_two_processes_share_an_ensembles_translating(corpus, trained, tmp_path):
    argv = command(corpus, tmp_path / "run", f"--teacher {trained} --teacher {trained}", "--steps 2")
    codes, printed = launch(argv, tmp_path / "log", 2, prepare=in_small_chunks)
    assert codes == [0, 0] and printed.count("Student") == 1, printed
    assert record(tmp_path / "run")["data"]["pairs"] == 60


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"both_directions": True}, "`teacher` has to translate de to en"),
        ({"monolingual": "text.de"}, "`teacher` has to translate de to en"),
        ({"monolingual": "lines"}, "By its words, lines is in de, not en"),
        ({"data": None}, "Give `data`. Only"),
        ({"data": None, "monolingual": "text.de"}, "must be in en"),
        ({"data": None, "monolingual": "lines", "both_directions": True}, "need `data`"),
        ({"data": None, "monolingual": "lines", "target": None}, "name one language"),
    ],
)
def test_what_a_teacher_cannot_do_is_refused(corpus, trained, tmp_path, monkeypatch, keywords, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("text.de", "lines"):
        write(Path(name), [target for _, target in PAIRS[100:140]])
    with pytest.raises(UserError, match=cause):
        quick_train(**{"data": corpus, "output": "run", "teacher": trained} | keywords)
