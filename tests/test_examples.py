"""Run the scripts in examples/ on small inputs."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, tmp_path, capsys):
    """Run a script, and return what it printed and the percentages in that."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(command):
        monkeypatch.setattr(sys, "argv", command.split())
        runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")
        text = capsys.readouterr().out
        return text, [float(number) for number in re.findall(r"([\d.]+)%", text)]

    return run


def save_images(shape, count):
    """Noisy images of two classes, which differ in the half that is bright."""
    random, labels = np.random.default_rng(0), np.arange(count + 40) % 2
    pixels = random.integers(0, 128, (count + 40, *shape), np.uint8)
    pixels[labels == 0, :14] += 127
    pixels[labels == 1, 14:] += 127
    np.savez("images.npz", x_train=pixels[40:], y_train=labels[40:], x_test=pixels[:40], y_test=labels[:40])


@pytest.mark.parametrize(("network", "shape", "count"), [("mnist", (28, 28), 400), ("cifar", (32, 32, 3), 128)])
def test_table_5(example, network, shape, count):
    save_images(shape, count)
    _, scores = example(f"table5.py {network} images.npz --out graph.npz")
    assert len(scores) == 3
    assert min(scores) >= 95
    assert Path("graph.npz").exists()


def test_native_mnist(example):
    save_images((28, 28), 400)
    text, scores = example("native.py images.npz --epochs 3")
    assert "3,210" in text
    assert scores[0] == 100


def test_native_digits(example):
    assert example("native.py --epochs 10")[1][0] > 90


def test_polariton(example):
    text, scores = example("polariton.py --points 16 --plot phases.png")
    assert text.count("condensates") == 2
    assert scores[0] == 100
    assert Path("phases.png").exists()


def test_speech(example):
    """Two made-up words, in which one coefficient rises or falls."""
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    lengths = random.integers(8, 30, 200)
    glides = [np.linspace(-1, 1, length) * (2 * label - 1) for length, label in zip(lengths, labels, strict=True)]
    frames = np.concatenate(glides)[:, None] * [1, 0] + 0.2 * random.normal(size=(lengths.sum(), 2))
    np.savez("words.npz", X=frames, lengths=lengths, y=labels)
    text, scores = example("speech.py words.npz --hidden 4 --epochs 15 --hardware ideal")
    assert "Reused spins" in text
    assert min(scores) >= 95
