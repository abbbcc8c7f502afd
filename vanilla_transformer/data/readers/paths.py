"""Which files on disk a DATA argument stands for, and which split a name stands for.

DATA is a file, a folder, or the common prefix of two files. A folder's files are first grouped into sets:
two files named for their languages, two named for their sides, or one file of pairs, each perhaps in shards.
The sets' names then say which are for training, validation and testing.
"""

import errno
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import UserError
from ...runtime.files import printable, suffix
from ..languages import base_language, matching, read_heading
from . import APP_STRINGS, OTHER_SPREADSHEETS, SUFFIXES, opening_element
from .columns import NoPairs

Files = tuple[Path, ...]  # one file of pairs, or two line-aligned files

SPLITS = {"train": "train(ing)?", "validation": "val|valid|validation|dev", "test": "test|tst"}
SHARD = re.compile(r"-\d+-of-\d+")
SIDES = {"src": 0, "source": 0, "tgt": 1, "trg": 1, "target": 1}
SIDE = "|".join(SIDES)
# One side of a test set, as in newstest2014-deen-src.en.sgm or IWSLT17.TED.tst2010.de-en.en.xml
ONE_SIDE = re.compile(r"(?i)(?:-src|-ref)?(?P<language>\.[a-z]{2,3})\.(?:sgml?|xml)(?:\.gz)?$")


@dataclass
class FileSet:
    """The files of one split."""

    name: str
    shards: list[Files]

    @property
    def files(self) -> list[Path]:
        return [file for shard in self.shards for file in shard]

    @property
    def file_name(self) -> str:
        return self.shards[0][0].name


@dataclass
class Found:
    """The files that one DATA argument stands for."""

    roles: dict[str, FileSet]  # by split: train, validation and test, where there is one
    others: list[FileSet] = field(default_factory=list)  # read only if `--split` names one
    declared_split: str | None = None  # what the name of a lone file, such as test.tsv, says it is
    remarks: list[str] = field(default_factory=list)


def split_in(name: str) -> str | None:
    """The split that a name declares: `validation` for `dev` or `corpus.val.tsv`."""
    return next((split for split, words in SPLITS.items() if _has_word(name, words)), None)


def is_devtest(name: str) -> bool:
    return split_in(name) is None and _has_word(name, "devtest")


def declared_split(name: str) -> str | None:
    """`validation` or `test`, if the name says that its pairs are for scoring."""
    split = "test" if is_devtest(name) else split_in(name)
    return None if split == "train" else split


def usual_name(split: str) -> str:
    """`validation` for `dev`. A name that only resembles one, such as `test2018`, is another split."""
    return next((usual for usual, words in SPLITS.items() if re.fullmatch(words, split.lower())), split)


def choose_split(split: str, names: Collection[str]) -> str | None:
    """The one name that is a corpus's `train`, `validation` or `test`. `devtest` may serve as test."""
    if split in names:
        return split
    found = [name for name in names if split_in(name) == split]
    if split == "test" and not found:
        found = [name for name in names if is_devtest(name)]
    return found[0] if len(found) == 1 else None


def _has_word(name: str, words: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(news|newsdiscuss|wmt|flores)?({words})(?![a-z])", name.lower()))


def find_files(path: Path, source: str, target: str) -> Found | None:
    """The files of each split of a folder, a file or a prefix. None if nothing on disk has that name."""

    def lone(files: Files) -> Found:
        is_test_set = ONE_SIDE.search(files[0].name) or _is_whole_test_set(files[0])
        split = "test" if is_test_set and not split_in(path.name) else declared_split(path.name)
        return Found({"train": FileSet("train", [files])}, declared_split=split)

    try:
        is_file = path.is_file()
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            return None
        raise
    if shards := _app_strings(path, source, target):  # en.json and de.json, or values/ and values-de/
        return Found({"train": FileSet("train", [*shards])})
    if is_file and suffix(path) in SUFFIXES:
        return lone((path,))
    prefix, neighbours = path.name.removesuffix("."), _listing(path.parent)
    if is_file and ONE_SIDE.search(path.name):  # one side stands for both
        prefix, neighbours = _name_parts(path)[0][0], [x for x in neighbours if ONE_SIDE.search(x.name)]
    siblings = [file for file in neighbours if prefix in dict(_name_parts(file))]
    if aligned := [pair for pair in _by_language(siblings, source, target) if pair.name == prefix]:
        return lone(aligned[0].shards[0])
    if path.is_dir():
        return _folder(path, source, target)
    for pair in _by_side(neighbours):
        if pair.name == prefix:
            return lone(pair.shards[0])
    if is_file:
        _refuse_spreadsheet(path)
        if _is_whole_test_set(path):
            return lone((path,))
        if suffix(path) in (".sgm", ".sgml"):
            raise NoPairs(f"{path} has no partner: expected one file for {source} and one for {target}.")
        if suffix(path) in APP_STRINGS:
            raise NoPairs(
                f"{path} has no partner in {source} or {target}. An app's strings are read from two files, "
                "such as values/strings.xml and values-de/strings.xml."
            )
        raise UserError(
            f"{path} is not in a known format ({', '.join(SUFFIXES)}). For two line-aligned files such as "
            f"corpus.{source} and corpus.{target}, give their common prefix: corpus."
        )
    if siblings := [file for file in siblings if _name_parts(file)[0][0] == prefix]:
        raise NoPairs(f"Expected {path}.{source} and {path}.{target}, but found {_names(siblings)}.")
    return None


def _app_strings(path: Path, source: str, target: str) -> list[tuple[Path, Path]]:
    """The reader needs lxml, so it is imported only if a file's name may be that of an app's strings."""

    def is_candidate(file: Path) -> bool:
        if suffix(file) != ".json":
            return suffix(file) in APP_STRINGS
        labels = f"{file.absolute().parent.name}.{file.name}".split(".")  # de.json or de/shop.json
        return bool(matching(labels, source) or matching(labels, target))

    if not any(map(is_candidate, [*path.glob("*"), *path.glob("*/*")] if path.is_dir() else [path])):
        return []
    from .app_strings import find_app_strings

    return find_app_strings(path, source, target)


def _folder(folder: Path, source: str, target: str) -> Found:
    files = _listing(folder) + _listing(folder / "data")  # where a dataset's repository keeps them
    aligned = _join_shards(_by_language(files, source, target))
    sided = _by_side(_without(files, aligned))
    rest = _without(files, aligned + sided)
    with_pairs = [file for file in rest if suffix(file) in SUFFIXES or _is_whole_test_set(file)]
    tables = _join_shards([FileSet(_stem(file), [(file,)]) for file in with_pairs])
    # A table with no header would fit any languages, so among other files its name must give the target.
    fitting = aligned or [
        table
        for table in tables
        if len(files) == 1 or matching(re.split(r"[\W_]", table.name.partition(".")[0]), target)
    ]
    found = _assign_roles(folder, aligned, tables, sided, fitting)

    for file in rest:
        split = split_in(file.name)
        if not found.roles or (split in ("train", "validation") and split not in found.roles):
            _refuse_spreadsheet(file)
    lone_sides = [file for file in rest if _is_in(file, source) or _is_in(file, target)]
    read = {each.name for each in aligned}
    lone_sides = [x for x in lone_sides if not (ONE_SIDE.search(x.name) and _name_parts(x)[0][0] in read)]
    for file in lone_sides:
        split = split_in(file.name)
        if split in ("train", "validation") and split not in found.roles:
            raise NoPairs(f"{file} has no partner: expected one file for {source} and one for {target}.")
    if not found.roles:
        raise NoPairs(
            f"{folder} holds neither train, val and test files nor exactly one {source}-{target} corpus. "
            f"Found: {_names(files or _entries(folder))}. Name one file, or the common prefix of two."
        )

    taken = {*SPLITS, *(role.name for role in found.roles.values())}
    for other in aligned + tables + sided:
        if other.name not in taken:
            found.others.append(other)
            taken.add(other.name)
    unread = _without(files, [*found.roles.values(), *found.others])
    found.remarks = _remarks(folder, found.others, unread, lone_sides)
    return found


def _is_whole_test_set(file: Path) -> bool:
    """WMT's XML, which holds both languages."""
    return suffix(file) == ".xml" and opening_element(file) == "dataset"


def _refuse_spreadsheet(file: Path) -> None:
    if suffix(file) in OTHER_SPREADSHEETS:
        raise UserError(f"{file}: {suffix(file)} spreadsheets are not read. Save it as .xlsx or .csv.")


def _assign_roles(
    folder: Path, aligned: list[FileSet], tables: list[FileSet], sided: list[FileSet], fitting: list[FileSet]
) -> Found:
    """Choose the train, validation and test sets. `fitting` are those whose names give the languages."""
    roles = {}
    for split in SPLITS:
        if chosen := _named_for(split, aligned, folder) or _named_for(split, tables, folder):
            roles[split] = chosen
    unnamed = [x for x in fitting if not declared_split(x.file_name)]
    if not roles and len(unnamed) == 1:
        roles["train"] = unnamed[0]
    for split in SPLITS:
        if split not in roles and (chosen := _named_for(split, sided, folder)):
            roles[split] = chosen
    last_resort = fitting or sided
    if not roles and len(last_resort) == 1:
        return Found({"train": last_resort[0]}, declared_split=declared_split(last_resort[0].file_name))
    devtests = [x for x in aligned + tables + sided if is_devtest(x.file_name)]
    if roles and "test" not in roles and len(devtests) == 1:
        roles["test"] = devtests[0]
    return Found({split: roles[split] for split in SPLITS if split in roles})


def _named_for(split: str, sets: list[FileSet], folder: Path) -> FileSet | None:
    named = [x for x in sets if split_in(x.file_name) == split]
    if split == "test" and len(named) > 1:  # such as test2016 and test2017, between which --split chooses
        named = [x for x in named if usual_name(x.name) == "test"]
    if len(named) > 1:
        names = _names([x.files[0] for x in named])
        raise UserError(f"{folder} has several {split} sets: {names}. Keep one there, or name one alone.")
    return named[0] if named else None


def _remarks(folder: Path, others: list[FileSet], unread: list[Path], lone_sides: list[Path]) -> list[str]:
    remarks = []
    if others:
        files = _names([file for other in others for file in other.files])
        splits = _listed([other.name for other in others])
        remarks.append(f"{folder} also holds {files}: not read, unless --split names one ({splits}).")
    if lone := [file for file in unread if file in lone_sides]:
        remarks.append(f"Not read in {folder}, for lack of a partner in the other language: {_names(lone)}.")
    names = [file.name for file in unread if file not in lone_sides]
    names += [f"{x.name}/" for x in _entries(folder) if x.is_dir() and x.name != "data"]
    names += [f"data/{x.name}/" for x in _entries(folder / "data") if x.is_dir()]
    if names:
        remarks.append(f"Not read in {folder}: {_listed(names)}.")
    return remarks


def _by_language(files: list[Path], source: str, target: str) -> list[FileSet]:
    """Line-aligned files such as train.en and train.de, or EN_train and DE_train."""
    groups: dict[str, dict[Path, str]] = {}
    for file in files:
        for prefix, language in _name_parts(file):
            groups.setdefault(prefix, {}).setdefault(file, language)
    pairs, paired = [], set[Path]()
    for prefix, group in groups.items():
        names, languages = list(group), [_language_code(label, source, target) for label in group.values()]
        sources, targets = matching(languages, source), matching(languages, target)
        if sources and targets and sources != targets:
            plain = [[i for i in side if not ONE_SIDE.search(names[i].name)] for side in (sources, targets)]
            if all(plain):  # plain text that was made from the SGML beside it
                sources, targets = plain
            # WMT has both a -src and a -ref file in each language.
            sources = [i for i in sources if "-ref." not in names[i].name] or sources
            targets = [i for i in targets if "-src." not in names[i].name] or targets
            if len(sources) > 1 or len(targets) > 1:
                raise UserError(f"Cannot tell which two of these to read: {_names(names)}.")
            if paired.isdisjoint(pair := (names[sources[0]], names[targets[0]])):
                pairs.append(FileSet(prefix, [pair]))
                paired.update(pair)
    return pairs


def _language_code(label: str, source: str, target: str) -> str:
    """`de` for `Deutsch`. Any other label stays as it is."""
    heading = label.isalpha() and not base_language(label) and read_heading(label, source, target)
    return heading.code if heading and not heading.other_words and label not in (source, target) else label


def _by_side(files: list[Path]) -> list[FileSet]:
    """Line-aligned files such as src-train.txt and tgt-train.txt, or train.src and train.tgt."""
    groups: dict[str, tuple[list[Path], list[Path]]] = {}
    for file in files:
        name = _plain_name(file)
        side_first = re.fullmatch(rf"(?i)(?P<side>{SIDE})([-_.](?P<rest>.+))?", name)
        side_last = re.fullmatch(rf"(?i)(?P<rest>.+)[-_.](?P<side>{SIDE})", name)
        if (match := side_first or side_last) and suffix(Path(name)) not in SUFFIXES:
            sides = groups.setdefault(match["rest"] or "corpus", ([], []))
            sides[SIDES[match["side"].lower()]].append(file)
    return [
        FileSet(name, [(sources[0], targets[0])])
        for name, (sources, targets) in groups.items()
        if len(sources) == 1 and len(targets) == 1
    ]


def _join_shards(sets: list[FileSet]) -> list[FileSet]:
    joined: dict[str, FileSet] = {}
    for shard in sets:
        whole = joined.setdefault(SHARD.sub("", shard.file_name), FileSet(SHARD.sub("", shard.name), []))
        whole.shards += shard.shards
    return list(joined.values())


def _without(files: list[Path], sets: list[FileSet]) -> list[Path]:
    used = {file for each in sets for file in each.files}
    return [file for file in files if file not in used]


def _is_in(file: Path, language: str) -> bool:
    return bool(matching([code for _, code in _name_parts(file)], language))


def _name_parts(file: Path) -> list[tuple[str, str]]:
    """Each way to read a file's name as a corpus and a language, the usual one first.

    train.en, train.en.gz, train_en.txt, train-en, en.train and EN_train can all be `train` and `en`.
    """
    name = _plain_name(file)
    prefix, _, language = name.rpartition("." if "." in name else "_")
    parts = [(prefix, language)]
    if re.search(r"\.\w{1,4}$", name) and not split_in(Path(name).suffix):  # en.po and de.srt are no corpus
        return parts
    if suffix(Path(name)) not in SUFFIXES:
        cuts = [(name[: x.start()], name[x.end() :]) for x in re.finditer(r"[-_.]", name)]
        parts += [(rest, first) for first, rest in cuts[:3]] + cuts[-1:]
    return parts


def _plain_name(file: Path) -> str:
    return re.sub(r"(?i)(\.txt)?(\.gz)?$", "", ONE_SIDE.sub(r"\g<language>", file.name))


def _stem(file: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", file.name)).stem


def _entries(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [entry for entry in entries if not entry.name.lower().startswith((".", "~", "readme", "licen"))]


def _listing(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_file()]


def _names(files: list[Path]) -> str:
    return _listed([file.name for file in files]) or "no files"


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
    return printable(", ".join(names[:20])) + more
