"""Continues a text with a language model that was exported to ONNX with its caches."""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence

import heddle
import numpy as np
from tokenizers import Tokenizer


def generate(session: heddle.Session, prompt: Sequence[int]) -> Iterator[int]:
    """Gives the likeliest next token, again and again. The session keeps the keys and values."""
    wanted = [port.name for port in session.inputs]
    tokens = list(prompt)
    while True:
        start, end = session.length, session.length + len(tokens)
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        logits = session.run({name: inputs[name] for name in wanted})["logits"]
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an .onnx file, or a bundle that was exported with --state auto")
    parser.add_argument("tokenizer", help="the model's tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--stop", default="<|im_end|>", help="the token that ends the text")
    parser.add_argument("--device")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(arguments.tokenizer)
    state = None if arguments.model.endswith(".hdb") else "auto"
    model = heddle.compile(arguments.model, device=arguments.device, state=state)

    tokens: list[int] = []
    times, shown = [], ""
    for token in generate(model.session(), tokenizer.encode(arguments.prompt).ids):
        times.append(time.perf_counter())
        if len(tokens) == arguments.tokens or token == tokenizer.token_to_id(arguments.stop):
            break
        tokens.append(token)
        text = tokenizer.decode(tokens).rstrip("\ufffd")  # a character may take several tokens
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()
    if tokens:
        print(f"{1 / np.median(np.diff(times)):.1f} tokens a second on {model.device.name}", file=sys.stderr)


if __name__ == "__main__":
    main()
