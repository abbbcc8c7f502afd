"""Which form of a plural each count takes in a language, by Unicode's CLDR."""

from babel import Locale, UnknownLocaleError
from babel.plural import PluralRule

from ..data.languages import base_language


def plural_rule(language: str, is_ordinal: bool = False) -> PluralRule | None:
    try:
        locale = Locale.parse(base_language(language))
    except (ValueError, UnknownLocaleError):
        return None
    return locale.ordinal_form if is_ordinal else locale.plural_form


def one_serves_21(rule: PluralRule | None) -> bool:
    """If so, as in Russian, a form such as `One dog` would be shown for 21 dogs."""
    return rule is not None and rule(21) == rule(101) == "one"
