"""What site generators add to HTML and Markdown: front matter, template code and shortcodes."""

import re
from collections import defaultdict
from typing import NamedTuple

TEMPLATE = re.compile(
    r"(\{\{.{0,500}?\}\}\}?|\{%.{0,500}?%\}|\{#\s.{0,500}?#\}|<%.{0,2000}?%>|<\?(?:php|=).{0,2000}?\?>)",
    re.DOTALL,
)
FRONT_MATTER = re.compile(
    r"(?s)(?:---[ \t\r]*\n(.*?\n)??(?:---|\.\.\.)|\+\+\+[ \t\r]*\n.*?\n\+\+\+)[ \t\r]*(?:\n|\Z)"
)
YAML_KEY = re.compile(r"""(?:(?P<word>[^\s:#*>-][^\s:]*|"[^"]*"|'[^']*')|\w[\w -]{0,40}) ?:(?:\s|$)""")

# Hugo's {{< name >}} ... {{< /name >}}, and Liquid's or Jinja's {% name %} ... {% endname %}.
SHORTCODE = re.compile(
    r"(?:\{\{[<%]\s*+(?P<slash>/)?|\{%-?\s*+(?P<end>end)?)\s*+(?P<name>[\w-]++)"
    r"(?P<arguments>[^{}]*?)(?:[>%]\}\}|%\})"
)
NAMES_CODE = re.compile(
    r"(?i)highlight|code|mermaid|math|[ak]atex|latex|comment|script\b|terminal|console|uml"
)
LANGUAGE_ARGUMENT = re.compile(r"\b(?:code)?lang(?:uage)?=")
LINE_OF_CODE = re.compile(
    r"[=;{}\\]\s*$|\s(?:[-+:=!]?=|->|-->|=>|&&|--?[a-z][\w-]*)(?:\s|$)"
    r"|\w=\S|\w\(|^\s*(?:[$}\]]|//|\[[\w.\[\]]+\]\s*$|[a-z_][\w.-]*:(?:\s|$))"
)


class Shortcode(NamedTuple):
    """A pair of tags, by their ranges in the text."""

    opening: tuple[int, int]
    closing: tuple[int, int]
    holds_code: bool


def without_front_matter(text: str) -> str:
    """The text with spaces in place of its front matter."""
    found = FRONT_MATTER.match(text)
    if not found or not _is_yaml(found[1] or ""):
        return text
    return re.sub(".", " ", found[0]) + text[found.end() :]


def _is_yaml(text: str) -> bool:
    """Whether what stands between two lines of `---` is keys and values, and not prose between two rules."""
    lines = text.splitlines()
    outer = [line for line in lines if line.strip() and line[0] not in " \t#-{}[]"]
    keys = [key for key in map(YAML_KEY.match, outer) if key]
    has_blank_line = not all(map(str.strip, lines))
    if not keys:
        return not (outer or has_blank_line)
    are_all_keys = len(keys) == len(outer) and any(key["word"] for key in keys)
    return bool(YAML_KEY.match(outer[0])) and (are_all_keys or not has_blank_line)


def find_shortcodes(text: str) -> list[Shortcode]:
    """A pair holds code if its name or its `lang=` says so, or if most of its lines look like code."""
    pairs: list[Shortcode] = []
    opened = defaultdict(list)
    for tag in SHORTCODE.finditer(text):
        if not (tag["slash"] or tag["end"]):
            opened[tag["name"]].append(tag)
        elif opened[tag["name"]]:
            first = opened[tag["name"]].pop()
            is_named = NAMES_CODE.search(first["name"]) or LANGUAGE_ARGUMENT.search(first["arguments"])
            is_innermost = not pairs or pairs[-1].closing[0] < first.start()
            holds_code = bool(is_named) or (is_innermost and _is_code(text[first.end() : tag.start()]))
            pairs.append(Shortcode(first.span(), tag.span(), holds_code))
    return sorted(pairs)


def _is_code(text: str) -> bool:
    if "```" in text:  # the code is fenced, so the rest is prose
        return False
    prose = re.sub(r"`[^`\n]*`|<[^<>]*>|\]\([^()]*\)|&#?\w+;", "", TEMPLATE.sub("", text))
    lines = [line.rstrip() for line in prose.split("\n") if line.strip()]
    return 2 * sum(bool(LINE_OF_CODE.search(line)) for line in lines) > len(lines) and not any(
        re.search(r"[^\W\d_]{2} [^\W\d_]{2,}[.!?]$", line) for line in lines if line.lstrip()[0] not in "#/"
    )
