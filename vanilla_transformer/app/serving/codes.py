"""A model's language codes as LibreTranslate's clients spell them."""

from collections import Counter
from collections.abc import Iterable

from langcodes import standardize_tag, tag_is_valid

from ...data.languages import base_language, language_name

UNNAMED = {"source", "target", "src", "tgt", "trg"}  # the sides of a corpus that names no languages
# Where LibreTranslate differs from the standard tag, and the codes that its older releases used
SPELLINGS = {"zh-CN": "zh-Hans", "zh-TW": "zh-Hant", "fil": "tl"}
OLD_CODES = {"pb": "pt-BR", "zt": "zh-Hant"}


class Codes:
    def __init__(self, codes: Iterable[str]) -> None:
        standard = {code: _standard(code) for code in codes}
        uses = Counter(standard.values())  # two codes that are spelt alike stay as they were typed
        self.public = {code: new if uses[new] == 1 else code for code, new in standard.items()}

    def of_model(self, asked: str) -> str:
        """The model's code for a client's. An unlisted one is left for the model to match or refuse."""
        if asked in self.public:
            return asked
        wanted = _standard(OLD_CODES.get(asked.lower(), asked)).lower()
        return next((code for code, public in self.public.items() if public.lower() == wanted), asked)

    def described(self, code: str) -> dict[str, str]:
        public = self.public[code]
        return {"code": public, "name": code if code in UNNAMED else language_name(public)}


def _standard(code: str) -> str:
    """`de` for `deu`, `deu_Latn` or `German`, and `pt-BR` for `pt_BR`."""
    if code in UNNAMED:
        return code
    if len(code) == 2:  # the standard would replace some that are in common use, such as `tl` and `sh`
        return code.lower()
    tag = standardize_tag(code, macro=True) if tag_is_valid(code) else base_language(code) or code
    return SPELLINGS.get(tag, tag)
