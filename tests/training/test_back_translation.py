"""`monolingual` adds stages to an ordinary run, and keeps their model only if it is better."""

import pytest
from runs import quick_train, same_bytes

from vanilla_transformer import Translator
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.training import back_translation
from vanilla_transformer.training.loop import Updater

LINES = [de for _, de in sample_splits()["train"][100:140]]


@pytest.fixture
def text(corpus, tmp_path):
    """Forty new German sentences, and the validation set's."""
    path = tmp_path / "text.de"
    path.write_text("\n".join(LINES) + "\n" + (corpus / "val.de").read_text("utf-8"), "utf-8")
    return path


def test_each_stage_trains_on_its_own_pairs(corpus, text, tmp_path, monkeypatch, batches):
    monkeypatch.setattr(back_translation, "machine_translate", lambda _, lines, *__: ["made"] * len(lines))
    run = quick_train(corpus, tmp_path / "run", monolingual=text, steps=4, batch_tokens=4000)
    tokenizer = run.translator.tokenizer
    ordinary, reverse, mixed, last = (
        {tokenizer.decode(target.tolist(), skip_special_tokens=True) for _, target in batch}
        for batch in (batches[3], batches[5], batches[6], batches[9])
    )
    german, english = (set((corpus / f"train.{x}").read_text("utf-8").splitlines()) for x in ("de", "en"))
    assert (ordinary, reverse, mixed, last) == (german, english, german | set(LINES), german)
    assert len(batches) == 10
    assert run.record["back_translated"] == 40 and run.record["data"]["monolingual"][0]["left_out"] == 7
    assert "Back-translated: 40 lines" in (run.output / "README.md").read_text("utf-8")
    saved = Translator.from_pretrained(run.output)
    assert saved.directions == [("en", "de")] and not (run.output / "checkpoints/back-translation").exists()
    assert not any(token.startswith(">>") for token in saved.tokenizer.get_vocab())  # so a tag is only text
    with pytest.raises(UserError, match="different run"):
        quick_train(corpus, tmp_path / "run", steps=4, batch_tokens=4000)


def test_if_it_does_harm_the_model_is_the_one_without_it(corpus, text, tmp_path, monkeypatch, caplog):
    without, real = quick_train(corpus, tmp_path / "without", steps=6), Updater.update

    def update(self, pairs, step, rate, *rest):
        return real(self, pairs, step, -rate if "Back-translated" in caplog.text else rate, *rest)

    monkeypatch.setattr(Updater, "update", update)
    with caplog.at_level("INFO", "vanilla_transformer"):
        run = quick_train(corpus, tmp_path / "with", monolingual=text, steps=6)
    assert same_bytes(run.output, without.output) and run.scores == without.scores
    assert not run.record["back_translation"]["kept"] and "trained without it is saved" in caplog.text


def test_the_stages_share_the_minutes_and_a_two_way_model_needs_no_other(corpus, text, tmp_path, monkeypatch):
    minutes, real = [], Updater.update
    monkeypatch.setattr(
        Updater, "update", lambda *args: minutes.append(args[0].settings.minutes) or real(*args)
    )
    quick_train(corpus, tmp_path / "run", monolingual=text, both_directions=True, steps=None, minutes=0.0009)
    assert set(minutes) == {share * (0.0009 / 2.25) for share in (1, 0.75, 0.25)}
