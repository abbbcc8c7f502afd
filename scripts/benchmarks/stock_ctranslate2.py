"""Stock CTranslate2, text to text, in a process of its own. Beside PyTorch, their threads slow each other."""

import json
import subprocess
import sys
from collections.abc import Callable


def start(folder: str, **options: str | int) -> Callable[..., list[str]]:
    """A function from texts and the options of `translate_batch` to translations."""
    command = [sys.executable, __file__, folder, json.dumps(options)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def translate(texts: list[str], **search: float) -> list[str]:
        print(json.dumps([texts, search]), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return translate


def serve(folder: str, options: str) -> None:
    import ctranslate2
    from tokenizers import Tokenizer

    engine = ctranslate2.Translator(folder, **json.loads(options))
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    for texts, search in map(json.loads, sys.stdin):
        tokens = [encoding.tokens for encoding in tokenizer.encode_batch(texts)]
        longest = max(map(len, tokens)) + search.pop("extra_length")
        results = engine.translate_batch(tokens, max_decoding_length=longest, **search)
        ids = [[*map(tokenizer.token_to_id, result.hypotheses[0])] for result in results]
        print(json.dumps([text.strip() for text in tokenizer.decode_batch(ids)]), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
