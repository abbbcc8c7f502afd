"""However a run is stopped, and whatever its methods, the same command ends with the same bits."""

from functools import cache
from pathlib import Path
from signal import SIGINT, SIGTERM
from typing import NamedTuple

import pytest
from mishaps import always_keep_back_translation, use_two_threads
from opus import save_opus
from runs import SIGHUP, SIGKILL, command, launch, metric, record, write_corpus

from vanilla_transformer.data.sample import sample_splits

PARENT = Path(__file__).parents[1] / "released/ad02aac/finished"
REGULARISED = "--dropout 0.3 --consistency 1 --save-every 3 --average 3 --average-spacing 0.2"
BACK = "--monolingual {inputs}/text.de --steps 4"  # its stages make 2, 3 and 1 more updates
TUNING = "--steps 3 --save-every 1 --beams 1 --device cpu"


class Recipe(NamedTuple):
    flags: str
    processes: int = 1
    prepare: object = None


RECIPES = {
    "regularised": Recipe(REGULARISED),
    # Each update has over 1,200 target tokens in its two passes, so two threads share it.
    "two threads": Recipe(f"{REGULARISED} --batch-tokens 1200 --steps 6", prepare=use_two_threads),
    "three processes": Recipe("--dropout 0.3 --save-every 3", 3),
    "shortlist": Recipe("--length-groups 2 --shortlist 0.25"),
    "spelling": Recipe("--bias-rate 4 --logit-factor 2 --spelling-rate 0.5"),
    "back-translation": Recipe(BACK, prepare=always_keep_back_translation),
    "back-translation on two": Recipe(f"{BACK} --save-every 2", 2, always_keep_back_translation),
    "anchored on two": Recipe(f"--from {PARENT} --source de --target en {TUNING}", 2),
    "anchored to OPUS-MT": Recipe(f"--from {{inputs}}/opus {TUNING}"),
}


@pytest.fixture(scope="module")
def start(corpus, tmp_path_factory):
    """A function that runs a recipe's command, and returns its exit codes and all that it printed."""
    inputs = tmp_path_factory.mktemp("inputs")
    (inputs / "text.de").write_text("\n".join(de for _, de in sample_splits()["train"][100:140]), "utf-8")
    save_opus(inputs / "opus")
    larger = write_corpus(inputs / "larger", train=300)

    def run(name, output, fault=None):
        flags, processes, prepare = RECIPES[name]
        flags, data = flags.format(inputs=inputs), larger if name == "two threads" else corpus
        argv = command(data, output, flags)
        if "--from" in flags:  # the parent decides the shape
            argv = ["train", "--data", str(data), "--output", str(output), *flags.split()]
        return launch(argv, inputs / "log", processes, fault, prepare)

    return run


@pytest.fixture(scope="module")
def uninterrupted(start, tmp_path_factory):
    @cache
    def folder_of(name):
        codes, printed = start(name, folder := tmp_path_factory.mktemp("whole"))
        assert not any(codes), printed
        return folder

    return folder_of


def outcome(folder):
    """All that a run saves and that does not depend on the clock."""
    names = ("model.safetensors", "config.json", "generation_config.json", "tokenizer.json")
    found = {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
    found |= {name: value for name, value in record(folder).items() if name not in ("minutes", "command")}
    return found | {name: metric(folder, name) for name in ("loss", "validation_loss")}


@pytest.mark.parametrize(
    ("name", "stops", "resumed_after"),  # each stop is a function, the number of its call, and a signal
    [
        ("regularised", [("update", 1, SIGKILL)], None),
        ("regularised", [("update", 8, SIGKILL)], 6),
        ("regularised", [("update", 11, SIGKILL)], 9),
        ("regularised", [("save_file", 1, SIGKILL)], None),
        ("regularised", [("save_file", 3, SIGKILL)], 6),
        ("regularised", [("write_card", 1, SIGKILL)], 12),
        ("regularised", [("update", 7, SIGINT)], 7),
        ("regularised", [("update", 7, SIGTERM)], 7),
        ("regularised", [("update", 7, SIGHUP)], 7),
        ("two threads", [("update", 2, SIGTERM)], 2),
        ("three processes", [("update", 8, SIGKILL)], 6),
        ("shortlist", [("update", 5, SIGTERM)], 5),
        ("spelling", [("update", 5, SIGTERM)], 5),
        ("back-translation", [("update", count, SIGINT) for count in (2, 3, 3, 2)], 1),  # once in each stage
        ("back-translation on two", [("update", 9, SIGKILL)], 2),
        ("anchored on two", [("update", 3, SIGKILL)], 2),
        ("anchored to OPUS-MT", [("update", 1, SIGTERM)], 1),
    ],
    ids=lambda value: value if isinstance(value, str) else None,
)
def test_a_stopped_run_resumes_to_the_same_bits(start, uninterrupted, tmp_path, name, stops, resumed_after):
    last = RECIPES[name].processes - 1
    for function, call, number in stops:
        codes, printed = start(name, tmp_path, (last, function, call, number))
        assert "Traceback" not in printed
        if number == SIGKILL:
            assert codes == [1] * last + [-SIGKILL] and ("Lost contact" in printed) == bool(last)
        else:
            assert codes == [130] and "Stopped and saved at update" in printed
    codes, printed = start(name, tmp_path)
    assert not any(codes), printed
    # Starting again would give the same weights too.
    assert (
        f"Resuming after update {resumed_after}." in printed if resumed_after else "Resuming" not in printed
    )
    assert "Back-translated" not in printed

    whole, result = uninterrupted(name), record(tmp_path)
    assert outcome(tmp_path) == outcome(whole)
    assert len({(x / "metrics.jsonl").read_text().count("\n") for x in (tmp_path, whole)}) == 1
    assert result["back_translated"] == (40 if "back" in name else 0)
    assert bool(result["settings"]["anchor"]) == ("anchored" in name) and not result["kept_parent"]
