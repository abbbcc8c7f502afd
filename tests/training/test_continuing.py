"""`--continue`, `--patience` and `--keep-checkpoints`."""

import shutil
from signal import SIGTERM

import pytest
from runs import command, contents, launch, metric, quick_train, record, same_bytes, write_corpus

from vanilla_transformer.cli import main
from vanilla_transformer.errors import UserError
from vanilla_transformer.training.monitor import Validator
from vanilla_transformer.training.optimizers import learning_rate
from vanilla_transformer.training.settings import ResolvedSettings

PAPER = "--optimizer adam --schedule inverse-sqrt --warmup 4 --average 2 --average-spacing 0.2"


def go_on(corpus, first, output, flags="--steps 10"):
    return ["train", f"--data={corpus}", f"--continue={first}", f"--output={output}", *flags.split()]


@pytest.fixture(scope="module")
def first(corpus, tmp_path_factory):
    """Six updates under the linear schedule."""
    folder = tmp_path_factory.mktemp("first") / "run"
    assert main(command(corpus, folder, "--warmup 2 --license mit", "--steps 6")) == 0
    return folder


@pytest.mark.parametrize("size", [1, 2])
def test_under_the_papers_schedule_it_equals_one_longer_run_and_resumes(corpus, tmp_path, size):
    short, whole, longer, log = (tmp_path / name for name in ("short", "whole", "longer", "log"))
    for folder, steps in [(short, 4), (whole, 10)]:
        assert launch(command(corpus, folder, PAPER, f"--steps {steps}"), log, size)[0] == [0] * size
    before, argv = contents(short), go_on(corpus, short, longer)
    assert launch(argv, log, size, fault=(0, "update", 2, SIGTERM))[0] == [130] * size
    assert contents(short) == before
    shutil.rmtree(short)  # the longer run now has a checkpoint of its own
    assert launch(argv, log, size)[0] == [0] * size
    assert same_bytes(longer, whole) and record(longer)["settings"] == record(whole)["settings"]
    assert metric(longer, "learning_rate") == metric(whole, "learning_rate")


def test_under_the_linear_schedule_the_rate_rises_again_and_the_card_says_so(corpus, first, tmp_path):
    run = quick_train(corpus, tmp_path, continue_from=first, steps=20)
    rates, peak = metric(tmp_path, "learning_rate"), run.record["settings"]["learning_rate"]
    assert rates[7] == pytest.approx(peak / 2) and rates[8] == pytest.approx(peak * 0.65 / 0.7)
    card = (tmp_path / "README.md").read_text("utf-8")
    assert "the 6 updates of `run`" in card and "license: mit" in card and str(first.parent) not in card
    assert quick_train(corpus, tmp_path, continue_from=first, steps=20).record == run.record


def test_a_fine_tuned_run_goes_on_without_its_parent(corpus, trained, tmp_path):
    parent, short = shutil.copytree(trained, tmp_path / "parent"), tmp_path / "short"
    flags = ["--preset=tiny", "--beams=1", "--steps=2", f"--output={short}"]
    assert main(["train", f"--data={corpus}", f"--from={parent}", *flags]) == 0
    shutil.rmtree(parent)
    assert main(go_on(corpus, short, tmp_path / "longer", "--steps 3")) == 0
    old, new = record(short), record(tmp_path / "longer")
    assert new["settings"] == old["settings"] | {"steps": 3} and new["settings"]["anchor"]
    assert [new[key] for key in ("lineage", "parent_scores")] == [old["lineage"], old["parent_scores"]]


def test_a_run_with_no_checkpoint_goes_on_from_its_weights_and_says_so(corpus, first, tmp_path, capsys):
    older = shutil.copytree(first, tmp_path / "older", ignore=shutil.ignore_patterns("checkpoints"))
    for _ in range(2):
        assert main(go_on(corpus, older, tmp_path / "longer")) == 0
        assert "goes on from its weights alone" in capsys.readouterr().err
    found = record(tmp_path / "longer")
    assert (
        found["steps"] == 4 and found["parent_scores"]["validation"] == record(first)["scores"]["validation"]
    )
    assert main(go_on(corpus, tmp_path / "longer", tmp_path / "longest", "--steps 10")) == 1
    assert main(go_on(corpus, tmp_path / "longer", tmp_path / "longest", "--steps 11")) == 0
    assert record(tmp_path / "longest")["steps"] == 5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "Give a whole length that is greater"),
        ("--steps 6", "--steps 6, --epochs 1.2"),
        ("--steps 9 --seed 1", "--seed was 0"),
        ("--steps 9 --preset base", "--preset was tiny"),
        ("--steps 9 --from other", "--from was None"),
        ("--steps 9 --both-directions", "--both-directions was False"),
        ("--steps 9 --teacher other", "--teacher was"),
    ],
)
def test_only_the_length_may_change(corpus, first, tmp_path, capsys, flags, cause):
    assert main(go_on(corpus, first, tmp_path / "longer", flags)) == 1
    assert cause in capsys.readouterr().err and not (tmp_path / "longer").exists()


def test_other_text_or_a_folder_that_is_no_finished_run_is_refused(corpus, first, tmp_path):
    with pytest.raises(UserError, match="is not the text"):
        quick_train(write_corpus(tmp_path / "other", train=50), tmp_path / "a", continue_from=first)
    with pytest.raises(UserError, match="holds no run.json"):
        quick_train(corpus, tmp_path / "a", continue_from=corpus)
    with pytest.raises(UserError, match="holds a different run"):
        quick_train(corpus, first, continue_from=first)


@pytest.mark.parametrize(
    ("schedule", "best", "shares"), [("inverse-sqrt", 8, {10: 1, 11: 1, 12: 0.5}), ("linear", 17, {19: 1})]
)
def test_patience_ends_a_run_and_first_lowers_a_high_rate(
    corpus, tmp_path, monkeypatch, schedule, best, shares
):
    monkeypatch.setattr(Validator, "loss", lambda self: 1.0 + abs(self.run.state.step - best))
    found = quick_train(corpus, tmp_path, steps=20, patience=2, schedule=schedule, warmup=4).record
    assert found["steps"] == max(shares) and found["stopped_early"]
    rates, settings = metric(tmp_path, "learning_rate"), ResolvedSettings(**found["settings"])
    for step, share in shares.items():
        assert rates[step] == pytest.approx(share * learning_rate(settings, step, (step - 1) / 20))


def test_checkpoints_are_kept_as_asked_even_by_a_later_command_that_does_not_ask(corpus, first, tmp_path):
    assert [x.name for x in (first / "checkpoints").iterdir()] == ["step-000000006.safetensors"]
    argv = command(corpus, tmp_path / "run", "--save-every 1", "--steps 6")
    assert launch([*argv, "--keep-checkpoints=4"], tmp_path / "log", fault=(0, "update", 5, SIGTERM))[0] == [
        130
    ]
    assert main(argv) == main(argv) == 0
    assert sorted(x.stem[-1] for x in (tmp_path / "run/checkpoints").iterdir()) == ["3", "4", "5", "6"]
