"""`serve`'s throughput with many clients that send single sentences, beside translating them all at once.

The clients run on the same machine. For example:
    python scripts/benchmarks/serving.py --model runs/multi30k --data bentrevett/multi30k
"""

import argparse
import asyncio
import json
import logging
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from urllib.parse import urlsplit

from vanilla_transformer import Translator
from vanilla_transformer.data.corpus import load_corpus


async def ask(port: int, texts: Iterable[str], languages: dict[str, str]) -> list[float]:
    """The seconds that each takes, on one connection. An HTTP library would cost more CPU than the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    seconds = []
    for text in texts:
        body, started = json.dumps({"q": text} | languages), time.perf_counter()
        headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        writer.write(f"POST /translate HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        assert b"translatedText" in answer, answer
        seconds.append(time.perf_counter() - started)
    writer.close()
    return seconds


async def measure(port: int, translator: Translator, texts: list[str], args: argparse.Namespace) -> None:
    languages = {"source": args.source, "target": args.target}
    whole, served = [], []
    for _ in range(args.rounds + 1):  # the first warms up
        started = time.perf_counter()
        translator.translate(texts, **languages)
        whole.append(len(texts) / (time.perf_counter() - started))
        started = time.perf_counter()
        left = iter(texts)  # each client takes the next as soon as it has its answer
        await asyncio.gather(*(ask(port, left, languages) for _ in range(args.clients)))
        served.append(len(texts) / (time.perf_counter() - started))
    at_once, one_by_one = statistics.median(whole[1:]), statistics.median(served[1:])
    print(f"All at once: {at_once:,.0f} sentences/s")
    print(f"{args.clients} clients: {one_by_one:,.0f} sentences/s, {one_by_one / at_once:.2f} of that")

    alone = await ask(port, texts[:10], languages)
    document, beside = asyncio.create_task(ask(port, [" ".join(texts)[:50_000]], languages)), []
    while not document.done():
        beside += await ask(port, [texts[len(beside) % len(texts)]], languages)
    print(f"A sentence alone: {1000 * statistics.median(alone):.0f} ms")
    print(f"Beside a text that takes {document.result()[0]:.1f} s: at most {1000 * max(beside):.0f} ms")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--source", default="en")
    parser.add_argument("--target", default="de")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args(argv)
    logging.disable(logging.WARNING)
    texts = list(load_corpus(args.data, args.source, args.target).evaluation_split()[1]["source"])
    command = [sys.executable, "-m", "vanilla_transformer", "serve", "--model", args.model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = urlsplit(server.stdout.readline()).port
            asyncio.run(measure(port, Translator.from_pretrained(args.model), texts, args))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
