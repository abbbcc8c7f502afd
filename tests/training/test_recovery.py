import errno
import json
import os
import shutil
from signal import SIGTERM

import pytest
import torch
from filelock import FileLock
from runs import (
    SIGKILL,
    command,
    contents,
    launch,
    metric,
    record,
    same_bytes,
    weights,
    write_corpus,
)
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from vanilla_transformer.cli import main
from vanilla_transformer.data.mixture import load_mixture
from vanilla_transformer.runtime import checkpoints
from vanilla_transformer.training.loop import Updater

FLAGS = "--dropout 0.3 --consistency 1 --save-every 3 --average 3 --average-spacing 0.2"


@pytest.fixture(scope="module")
def uninterrupted(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    assert main(command(corpus, folder, FLAGS)) == 0
    return folder


@pytest.fixture(scope="module")
def killed(corpus, tmp_path_factory):
    base = tmp_path_factory.mktemp("killed")
    launch(command(corpus, base / "run", FLAGS), base / "log", fault=(0, "update", 11, SIGKILL))
    return base / "run"


@pytest.fixture
def stopped(killed, tmp_path):
    return shutil.copytree(killed, tmp_path / "run")


def saved_steps(folder):
    return sorted(int(path.stem[5:]) for path in folder.glob("checkpoints/step-*"))


def test_a_timed_run_resumes_with_the_time_it_has_left(corpus, tmp_path):
    argv = command(corpus, tmp_path / "run", length="--minutes 0.03")
    launch(argv, tmp_path / "log", fault=(0, "update", 1, SIGTERM))
    spent = checkpoints.load_checkpoint(tmp_path / "run/checkpoints").facts["position"]["seconds"] / 60
    assert main(argv) == 0
    clock = metric(tmp_path / "run", "minutes")
    assert clock[1] == spent and list(clock.values()) == sorted(clock.values())
    assert [minutes >= 0.03 for minutes in clock.values()].count(True) == 1
    assert record(tmp_path / "run")["steps"] == max(clock)


def test_only_the_last_two_checkpoints_are_kept(killed):
    assert saved_steps(killed) == [6, 9]


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"\x01" * 9, lambda b: b""]
)
def test_a_damaged_newest_checkpoint_is_named_and_passed_over(corpus, uninterrupted, stopped, damage, capsys):
    newest = max(stopped.glob("checkpoints/step-*"))
    newest.write_bytes(damage(newest.read_bytes()))
    assert main(command(corpus, stopped, FLAGS)) == 0
    printed = capsys.readouterr().err
    assert f"{newest} is damaged" in printed and "Resuming after update 6" in printed
    assert same_bytes(stopped, uninterrupted)


def test_with_no_whole_checkpoint_nothing_is_deleted(corpus, stopped, capsys):
    for path in stopped.glob("checkpoints/step-*"):
        path.write_bytes(b"nonsense")
    assert main(command(corpus, stopped, FLAGS)) == 1
    assert "Every checkpoint" in capsys.readouterr().err and saved_steps(stopped) == [6, 9]


def test_a_checkpoint_from_a_later_release_is_refused(corpus, stopped, capsys):
    newest = max(stopped.glob("checkpoints/step-*"))
    with safe_open(newest, "pt") as file:
        metadata = file.metadata()
    assert metadata["format_version"] == "1"
    save_file(
        {k: v.clone() for k, v in load_file(newest).items()}, newest, metadata | {"format_version": "2"}
    )
    assert main(command(corpus, stopped, FLAGS)) == 1
    assert "newer vanilla-transformer" in capsys.readouterr().err


def test_a_full_disk_keeps_the_last_checkpoint(corpus, uninterrupted, stopped, monkeypatch, capsys):
    def fill(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(stopped / "checkpoints")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save_file", fill)
        assert main(command(corpus, stopped, FLAGS)) == 1
    assert "No space left on device" in capsys.readouterr().err
    assert contents(stopped / "checkpoints") == before
    assert main(command(corpus, stopped, FLAGS)) == 0 and same_bytes(stopped, uninterrupted)


@pytest.mark.parametrize("step", [10, 12])  # at 12, only the weights show it
def test_a_non_finite_update_is_never_saved(corpus, stopped, monkeypatch, capsys, step):
    update, before = Updater.update, contents(stopped / "checkpoints")
    monkeypatch.setattr(
        Updater,
        "update",
        lambda self, pairs, n, rate, *rest: update(
            self, pairs, n, float("nan") if n == step else rate, *rest
        ),
    )
    assert main(command(corpus, stopped, FLAGS)) == 1
    assert "stopped being finite" in capsys.readouterr().err
    assert contents(stopped / "checkpoints") == before


def test_a_finished_run_is_left_alone_wherever_its_data_has_moved(corpus, uninterrupted, tmp_path, capsys):
    before = contents(uninterrupted)
    assert main(command(shutil.copytree(corpus, tmp_path / "moved"), uninterrupted, FLAGS)) == 0
    assert contents(uninterrupted) == before and "BLEU" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (f"{FLAGS} --seed 5", "seed was 0 and is now 5"),
        (f"{FLAGS} --steps 13", "steps was 12 and is now 13"),
        (FLAGS.replace("--dropout 0.3", ""), "dropout was 0.3 and is now 0.1"),
        (f"{FLAGS} --source de --target en", "source was en and is now de"),
    ],
)
def test_other_settings_are_refused_by_name(corpus, stopped, capsys, flags, named):
    before = contents(stopped)
    assert main(command(corpus, stopped, flags)) == 1
    assert named in capsys.readouterr().err and contents(stopped) == before


def test_other_data_is_refused(stopped, tmp_path, capsys):
    assert main(command(write_corpus(tmp_path / "other", train=61), stopped, FLAGS)) == 1
    assert "not the text that it was trained on" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["README.md", "run.json"])
def test_a_folder_of_the_users_own_is_not_touched(corpus, tmp_path, capsys, name):
    (tmp_path / name).write_text(json.dumps({"mine": True}))
    before = contents(tmp_path)
    assert main(command(corpus, tmp_path)) == 1
    assert "Choose another --output" in capsys.readouterr().err and contents(tmp_path) == before


def test_what_the_user_adds_to_an_unfinished_run_survives_it(corpus, stopped):
    copies = [
        stopped / "checkpoints" / name for name in ("best.safetensors", "step-000000009-good.safetensors")
    ]
    for path in [*copies, stopped / "README.md"]:
        path.write_text("mine")
    assert main(command(corpus, stopped, FLAGS)) == main(command(corpus, stopped, FLAGS)) == 0
    assert sorted((stopped / "checkpoints").iterdir())[:-1] == copies  # and the run's last
    assert (stopped / "README.md.1.bak").read_text() == "mine" != (stopped / "README.md").read_text("utf-8")


def test_a_run_that_appears_while_the_data_is_read_is_not_overwritten(
    corpus, uninterrupted, tmp_path, monkeypatch
):
    def load_slowly(*args, **kwargs):
        shutil.copytree(uninterrupted, tmp_path / "run")
        return load_mixture(*args, **kwargs)

    monkeypatch.setattr("vanilla_transformer.training.api.load_mixture", load_slowly)
    assert main(command(corpus, tmp_path / "run")) == 1 and same_bytes(tmp_path / "run", uninterrupted)


def test_two_commands_cannot_train_in_one_folder(corpus, stopped, tmp_path):
    with FileLock(stopped / ".lock"):
        codes, printed = launch(command(corpus, stopped, FLAGS), tmp_path / "log")
    assert codes == [1] and "Another command is training" in printed


def test_half_a_line_of_metrics_changes_nothing(corpus, uninterrupted, stopped):
    os.truncate(stopped / "metrics.jsonl", 200)
    assert main(command(corpus, stopped, FLAGS)) == 0
    assert same_bytes(stopped, uninterrupted) and max(metric(stopped, "loss")) == 12


def test_a_new_run_can_start_from_an_unfinished_ones_checkpoint(corpus, stopped, tmp_path, capsys):
    assert (
        main(command(corpus, tmp_path / "new", f"--from {stopped} --learning-rate 1e-12", "--steps 1")) == 0
    )
    saved = checkpoints.load_checkpoint(stopped / "checkpoints").tensors
    for name, weight in weights(tmp_path / "new").items():
        torch.testing.assert_close(weight, saved[f"weight/{name}"])
    assert main(["translate", "--model", str(stopped), "A dog."]) == 0
    assert "has not finished: this is its checkpoint at update 9" in capsys.readouterr().err


def test_the_record_keeps_the_licence_and_the_processes_that_trained(corpus, tmp_path, capsys):
    argv = command(corpus, tmp_path / "run")
    launch([*argv, "--license", "mit"], tmp_path / "log", 2, fault=(0, "write_card", 1, SIGKILL))
    assert main(argv) == 0
    assert (record(tmp_path / "run")["license"], record(tmp_path / "run")["processes"]) == ("mit", 2)
    assert main([*argv, "--license", "cc0-1.0"]) == 1 and "README.md" in capsys.readouterr().err


def test_from_an_unfinished_run_needs_no_languages(corpus, stopped, tmp_path):
    argv = ["train", "--data", str(corpus), "--from", str(stopped), "--steps", "1", "--beams", "1"]
    assert main([*argv, "--output", str(tmp_path / "new")]) == 0
    assert record(tmp_path / "new")["data"]["target"] == "de"


def test_checkpoints_that_outlive_their_run_are_not_used_and_are_cleared(
    corpus, uninterrupted, killed, tmp_path
):
    folder = shutil.copytree(uninterrupted, tmp_path / "run")
    shutil.copytree(killed / "checkpoints", folder / "checkpoints", dirs_exist_ok=True)
    assert main(command(corpus, tmp_path / "new", f"--from {folder} --learning-rate 1e-12", "--steps 1")) == 0
    torch.testing.assert_close(weights(tmp_path / "new"), weights(uninterrupted))
    assert main(command(corpus, folder, FLAGS)) == 0 and len([*(folder / "checkpoints").iterdir()]) == 1


@pytest.mark.parametrize("junk", [b"\0" * 90, b"\xff\xfe", b"\n[]\n", b'\n{"loss": "x"}\n'])
def test_junk_in_the_metrics_does_not_stop_the_run_finishing(corpus, uninterrupted, stopped, junk):
    with (stopped / "metrics.jsonl").open("rb+") as file:
        file.seek(200)
        file.write(junk)
    assert main(command(corpus, stopped, FLAGS)) == 0
    assert same_bytes(stopped, uninterrupted) and (stopped / "training_curve.png").is_file()


def test_a_damaged_cache_changes_no_weight(corpus, uninterrupted, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    assert main(command(corpus, tmp_path / "first", length="--steps 1")) == 0
    files = [path for path in (tmp_path / "cache").rglob("*.*") if path.is_file()]
    for path in files:
        content = path.read_bytes()
        path.unlink()  # it may still be mapped
        path.write_bytes(content[: len(content) // 2] + bytes(64) + content[len(content) // 2 + 64 :])
    assert files and main(command(corpus, tmp_path / "second", FLAGS)) == 0
    assert same_bytes(tmp_path / "second", uninterrupted)


def test_a_run_that_began_with_its_validation_pairs_in_training_resumes_with_them(tmp_path, monkeypatch):
    corpus, run = write_corpus(tmp_path / "corpus", train=60), tmp_path / "run"
    for language in ("en", "de"):
        lines = (corpus / f"train.{language}").read_text("utf-8").splitlines(keepends=True)
        (corpus / f"val.{language}").write_text("".join(lines[:7]), "utf-8")
    with monkeypatch.context() as patch:
        patch.setattr("vanilla_transformer.training.api.OVERLAP_LIMIT", 1.0)
        patch.setattr("vanilla_transformer.training.api.finish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            main(command(corpus, run))
    old = record(run)
    del old["data"]["overlap_limit"]
    (run / "run.json").write_text(json.dumps(old))
    assert main(command(corpus, run)) == main(command(corpus, tmp_path / "new")) == 0
    assert [record(folder)["data"]["pairs"] for folder in (run, tmp_path / "new")] == [60, 53]
    assert "53 pairs, after 7 with a validation" in (tmp_path / "new" / "README.md").read_text("utf-8")
