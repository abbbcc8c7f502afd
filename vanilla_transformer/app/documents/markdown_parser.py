"""A parser of CommonMark and its usual extensions, which keeps the source of each piece of markup.

It is markdown-it with more rules. Most only step over what is not prose, and leave no token to translate.
A rule returns whether it matched, and if `silent` it must push no token.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from functools import partial

import regex
from markdown_it import MarkdownIt
from markdown_it.parser_inline import RuleFuncInlineType
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline, autolink, backtick, image, link

from ..text.spans import Kind
from .templates import find_shortcodes

MAX_DEPTH = 100  # how deep blocks may nest: a list and its item are one level each

# Inline markup that reaches to a closing delimiter: code in HTML, mathematics and templates.
OPENER = re.compile(
    r"<(code|kbd|samp|tt|var|pre|script|style)\b[^<>]*>|<(\w++)(?=[^<>]*>)[^<>]*?\btranslate=.?no\b|\$\$|\{[{%]"
)
CLOSER = re.compile(r"(?=(</\w+>|\$\$|[}%]\}))")
CLOSERS = {"$$": "$$", "{{": "}}", "{%": "%}"}
# The rest: mathematics, wiki links, JSX, footnotes, tasks, attributes and alerts.
VERBATIM = {
    Kind.NAME: regex.compile(r"\$(?![\s\d])[^$\n]+(?<!\s)\$|\[\[[^\[\]\n]+\]\]"),
    Kind.MARK: regex.compile(
        r"\[\^[^\[\]\s]+\]|\A\[[ xX]\](?= )|\A\[TOC\]\Z|\{:? ?[#.][^{}\n]*\}|\{/\*[^{}]*\*/\}"
        r"|<[A-Z][^<>{}]*+(?:(\{(?:[^{}]++|(?1))*+\})[^<>{}]*+)+>"
    ),
    Kind.BREAK: regex.compile(r"\A\[!\w+\][+-]?\n?"),
}
LONGEST_VERBATIM = 2_000
ADDRESS_REST = re.compile(r"://[\w./-]*[^\W_]")

# The first line of a block whose body is indented: MkDocs's admonitions and tabs.
ADMONITION = re.compile(r'(?:(?:!!!|\?\?\?\+?) ?[\w-][\w -]*+|===[+!]? +(?="))(?:"(?P<title>.*)")?\s*$')
FOOTNOTE_OR_DEFINITION = re.compile(r"\[\^[^\[\]\s]+\]:[ \t]*|:[ \t]+(?=\S)")
CONTAINER = re.compile(
    r":::+(?: ?(?:note|tip|info|warning|danger|caution|important|details)[ \[](?P<title>[^\]{]+))?"
)
JAVASCRIPT = re.compile(
    r"""import\s+(?:["'{*]|[\w$]+\s*(?:,\s*[{*]|from\s+["']))"""
    r"|export\s+(?:[{*]|default\s+(?:function|[A-Z({])|(?:const|let|var)\s+[\w$]+\s*=|(?:async\s+)?function\s+\w+\()"
)


def make_parser() -> MarkdownIt:
    """Inline tokens have the markup that they were read from as `meta["source"]`."""
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("text_join")
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    rules = {"link": link, "image": image, "backticks": backtick, "autolink": autolink}
    for name, rule in rules.items():
        parser.inline.ruler.at(name, partial(_keeping_source, name, rule))
    parser.inline.ruler.before("text", "verbatim", _verbatim)
    blocks = parser.block.ruler
    blocks.before("table", "too_deep", _too_deep)
    for block in (_shortcode, _indented_body, _container):  # these may interrupt a paragraph
        blocks.before("table", block.__name__, block, {"alt": ["paragraph", "reference"]})
    for block in (_mathematics, _javascript):
        blocks.before("fence", block.__name__, block)
    # One option limits both kinds of nesting, and deep inline nesting is slow.
    parser.core.ruler.before("block", "deep_blocks", partial(_limit_nesting, MAX_DEPTH + 10))
    parser.core.ruler.before("inline", "shallow_inlines", partial(_limit_nesting, 20))
    return parser


def _limit_nesting(depth: int, state: StateCore) -> None:
    state.md.options["maxNesting"] = depth


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Skip a line, with a token that says so. At its own limit the parser would skip the rest silently."""
    if state.level >= MAX_DEPTH:
        state.push("too_deep", "", 0).map = [start, start + 1]
        state.line = start + 1
    return state.level >= MAX_DEPTH


def _mathematics(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Between two lines of `$$` there may be blank lines, and what looks like a list or a heading."""
    if _line(state, start).rstrip() != "$$":
        return False
    last = next((i for i in range(start + 1, end) if _line(state, i).rstrip().endswith("$$")), None)
    if last:
        state.line = last + 1
    return last is not None


def _javascript(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """MDX's import or export ends at a blank line that no indented line follows."""
    if state.level or not JAVASCRIPT.match(_line(state, start)):
        return False
    after_blanks = (i for i in range(start + 1, end) if state.isEmpty(i - 1) and not state.sCount[i])
    state.line = next((i for i in after_blanks if _line(state, i)[:1] not in "})]"), end)
    return True


def _shortcode(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Skip a pair of shortcodes with the code between them, or else one of a pair that fills its line."""
    position = state.bMarks[start] + state.tShift[start]
    if state.is_code_block(start) or (after := _shortcode_ends(state).get(position)) is None:
        return False
    last = bisect_left(state.eMarks, after)
    if last >= end or state.src[after : state.eMarks[last]].strip():
        return False
    if not silent:
        state.line = last + 1
    return True


def _shortcode_ends(state: StateBlock | StateInline) -> dict[int, int]:
    """For the start of each paired shortcode, the end of what is kept with it. Cached on the state."""
    if "shortcode_ends" not in vars(state):
        ends = vars(state)["shortcode_ends"] = {}
        for opening, closing, holds_code in find_shortcodes(state.src):
            ends |= {opening[0]: closing[1]} if holds_code else dict([opening, closing])
    return vars(state)["shortcode_ends"]


def _container(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A line such as `:::note`, which opens or closes a container."""
    found = not state.is_code_block(start) and CONTAINER.match(_line(state, start))
    if found and not silent:
        _push_title(state, start, found["title"])
    return bool(found)


def _indented_body(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """An admonition, a footnote or a definition. To CommonMark, its further paragraphs would be code."""
    line = _line(state, start)
    found = ADMONITION.match(line) or FOOTNOTE_OR_DEFINITION.match(line)
    if not found or state.is_code_block(start):
        return False
    if silent:
        return True
    before = state.blkIndent, state.bMarks[start], state.tShift[start], state.sCount[start]
    state.blkIndent = state.sCount[start] = state.sCount[start] + 4
    state.bMarks[start], state.tShift[start] = state.bMarks[start] + state.tShift[start] + found.end(), 0
    state.push("body_open", "", 1)
    _push_title(state, start, found.groupdict().get("title"))
    state.md.block.tokenize(state, start, end)
    state.push("body_close", "", -1)
    state.blkIndent, state.bMarks[start], state.tShift[start], state.sCount[start] = before
    state.line = max(state.line, start + 1)
    return True


def _push_title(state: StateBlock, line: int, title: str | None) -> None:
    state.line = line + 1
    if title:
        state.push("title", "", 0)
        token = state.push("inline", "", 0)
        token.content, token.map, token.children = title.strip(), [line, line + 1], []


def _keeping_source(name: str, rule: RuleFuncInlineType, state: StateInline, silent: bool) -> bool:
    start, count = state.pos, len(state.tokens)
    if not rule(state, silent):
        return False
    if len(state.tokens) > count:
        source = state.src[start : state.pos]
        if name in ("link", "image"):
            bracket = state.src.index("[", start)
            end = state.md.helpers.parseLinkLabel(state, bracket, name == "link")
            label, rest = state.src[bracket + 1 : end], state.src[end : state.pos]
            rest = f"][{label}]" if rest in ("]", "][]") else rest  # the text was also the reference
            source = rest if name == "link" else f"![{label}{rest}"
        elif name == "autolink":
            state.tokens[-2].content = ""
        state.tokens[-1].meta["source"] = source
    return True


def _verbatim(state: StateInline, silent: bool) -> bool:
    """Inline markup that CommonMark does not know, which becomes one token."""
    start = state.pos
    if not (silent or state.linkLevel) and (found := ADDRESS_REST.match(state.src, start, state.posMax)):
        state.push("text", "", 0).content = found[0]  # `__init__` in a bare URL is no emphasis
        state.pos = found.end()
        return True
    if state.src[start] not in "<${[":
        return False
    kind, end = _enclosed(state)
    if not start < end <= state.posMax:
        limit = min(state.posMax, start + LONGEST_VERBATIM)
        matches = ((kind, pattern.match(state.src, start, limit)) for kind, pattern in VERBATIM.items())
        kind, end = next(((kind, match.end()) for kind, match in matches if match), (kind, start))
    if end > start and not silent:
        state.push("verbatim", "", 0).meta |= {"source": state.src[start:end], "kind": kind}
    state.pos = end
    return end > start


def _enclosed(state: StateInline) -> tuple[Kind, int]:
    """The kind and the end of the markup that opens here. The end is 0 if there is none."""
    if not (opener := OPENER.match(state.src, state.pos, state.posMax)):
        return Kind.NAME, 0
    if "closers" not in vars(state):  # found once, since a search from each opener would take quadratic time
        vars(state)["closers"] = defaultdict(list)
        for found in CLOSER.finditer(state.src):
            vars(state)["closers"][found[1]].append(found.start())
    closer = CLOSERS.get(opener[0]) or f"</{opener[1] or opener[2]}>"
    places = vars(state)["closers"][closer]
    index = bisect_left(places, opener.end())
    end = places[index] + len(closer) if index < len(places) else 0
    if opener[0] in ("{{", "{%") and (paired := _shortcode_ends(state).get(state.pos)):
        return Kind.NAME if paired > end else Kind.MARK, paired
    return Kind.MARK if opener[0] == "{%" else Kind.NAME, end
