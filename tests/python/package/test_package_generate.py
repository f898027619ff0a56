"""examples/generate, on a tiny decoder."""

import subprocess
import sys

import numpy as np
from stateful_nets import decoder
from support import ROOT

# Stands in for Hugging Face's package. Each letter is a token.
TOKENIZERS = """
from types import SimpleNamespace

class Tokenizer:
    from_file = staticmethod(lambda path: Tokenizer())
    encode = staticmethod(lambda text: SimpleNamespace(ids=[ord(letter) - 97 for letter in text]))
    decode = staticmethod(lambda ids: "".join(chr(97 + each) for each in ids))
    token_to_id = staticmethod(lambda token: ord(token) - 97 if len(token) == 1 else None)
"""


def continuation(net, prompt, count):
    """ONNX Runtime's, in the usual loop."""
    states, tokens, text = net.zeros(1), [ord(letter) - 97 for letter in prompt], ""
    while len(text) < count:
        length = next(iter(states.values())).shape[2]
        inputs = net.draw(np.random.default_rng(0), 1, length, len(tokens)) | {
            "input_ids": np.array([tokens])
        }
        states, outputs = net.step(states, inputs)
        tokens = [int(outputs["logits"][0, -1].argmax())]
        text += chr(97 + tokens[0])
    return text


def test_it_prints_the_likeliest_tokens_up_to_the_one_that_stops(tmp_path, monkeypatch):
    net = decoder()
    (tmp_path / "tokenizers.py").write_text(TOKENIZERS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    command = [
        sys.executable,
        ROOT / "examples/generate/generate.py",
        net.save(tmp_path),
        "any.json",
        "heddle",
    ]

    def printed(*flags):
        return subprocess.check_output([*command, "--device", "cpu", "--tokens", "12", *flags], text=True)

    text = continuation(net, "heddle", 12)
    assert len(set(text)) > 2
    assert printed() == text + "\n"
    assert printed("--stop", text[-1]) == text[: text.index(text[-1])] + "\n"
