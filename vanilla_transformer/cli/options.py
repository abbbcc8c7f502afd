"""The flags that several commands share, and the keywords that they become."""

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import UserError

if TYPE_CHECKING:
    from ..inference.translator import BareTranslator

T = TypeVar("T", bound="BareTranslator")


class Once(Action):
    """For a flag that names one file. By default, a second would replace the first without a word."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (None, value):
            parser.error(f"{flag} takes one value, but was given twice")
        setattr(namespace, self.dest, value)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def add_model(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--model", action=Once, required=required, help="a folder or a Hub id")
    parser.add_argument("--revision", metavar="REV", help="the branch, tag or commit of a model on the Hub")


def add_data(add: Callable[..., Any], required: bool = True) -> None:
    about = "a Hub id, a folder, a file, the prefix of two files, or `sample`; repeat it for several"
    add("--data", action="append", required=required, help=about)
    add("--source", metavar="LANGUAGE", help="code of the language to read, such as en")
    add("--target", metavar="LANGUAGE", help="code of the language to write, such as de or de,fr")


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading a corpus").add_argument
    add("--data-config", metavar="NAME", help="a Hub dataset's config, such as de-en")
    add("--source-column", metavar="NAME", help="the source's column, if it is not named after its language")
    add("--target-column", metavar="NAME", help="the target's column, likewise")
    add("--quotes", choices=["literal", "csv"], help="whether a TSV file's quotes are text or enclose cells")
    add("--encoding", default="utf-8", help="encoding of the files (default: utf-8)")


def add_clean(add: Callable[..., Any]) -> None:
    about = "drop training pairs that are duplicates, copies, in another language or misaligned"
    add("--clean", action="store_true", help=about)


def add_memory(parser: ArgumentParser) -> None:
    about = "approved translations, to reuse and to learn from, in any form that --data takes; repeatable"
    parser.add_argument("--memory", action="append", metavar="DATA", help=about)


def add_direction(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("direction, for a model that has several").add_argument
    add("--source", action=Once, metavar="LANGUAGE", help="code of the language to read")
    add("--target", action=Once, metavar="LANGUAGE", help="code of the language to write")


def add_search(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("search").add_argument
    about = "translations that the search keeps (default: the model's); 1 is greedy"
    add("--beams", type=positive, metavar="N", help=about)
    about = "higher favours longer translations (default: the model's)"
    add("--length-penalty", type=float, metavar="ALPHA", help=about)
    about = "how many tokens more than its source a translation may have (default: 50)"
    add("--extra-length", type=int, default=50, metavar="N", help=about)
    about = "average --model's probabilities with this model's, which has the same vocabulary; repeatable"
    add("--ensemble", action="append", default=[], metavar="MODEL", help=about)
    add("--batch-size", type=positive, metavar="N", help="sentences worked on together")
    about = "the type to compute in; int8 speeds a large model up, and rewords some lines (default: float32)"
    add("--dtype", choices=["float32", "bfloat16", "float16", "int8"], help=about)
    add_device(add)
    add_attention(add)


def add_device(add: Callable[..., Any]) -> None:
    about = "where to compute (default: a GPU if there is one)"
    add("--device", choices=["cpu", "cuda", "mps"], help=about)


def add_attention(add: Callable[..., Any]) -> None:
    about = "eager is the equation in layers.py; the default, sdpa, is PyTorch's kernel unless that is edited"
    add("--attn-implementation", choices=["sdpa", "eager"], help=about)


def refuse_unused(
    args: Namespace, add_arguments: Callable[[ArgumentParser], None], names: Iterable[str], why: str
) -> None:
    """Refuse any of these flags that was given, as it would have no effect. `why` ends the message."""
    add_arguments(parser := ArgumentParser())
    for name in names:
        if getattr(args, name) != parser.get_default(name):
            raise UserError(f"{flag(name)} has no effect {why}.")


def load_translator(kind: type[T], args: Namespace, model: str, device: Any) -> T:
    from ..inference.model_files import is_export

    if args.dtype == "int8" or is_export(model, revision=args.revision):
        device = args.device  # it takes a GPU only if told to
    options = {"batch_size": args.batch_size, "attn_implementation": args.attn_implementation}
    options |= {"revision": args.revision, "extra_length": args.extra_length, "dtype": args.dtype}
    return kind.from_pretrained([model, *args.ensemble], device=device, **options)


def search_options(args: Namespace) -> dict[str, Any]:
    return {"beams": args.beams, "length_penalty": args.length_penalty}


def reading_options(args: Namespace) -> dict[str, Any]:
    """The keywords of `load_corpus`, as far as the command has them."""
    names = ("source", "target", "source_column", "target_column", "encoding", "quotes")
    return {name: getattr(args, name) for name in names if name in args} | {"config": args.data_config}
