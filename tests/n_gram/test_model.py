import json
import math
from pathlib import Path

import jax
import numpy as np
import pytest

import n_gram
from n_gram import Model, NGramError, kernels
from n_gram.learners import CHUNK, EPOCH, Learners

SMALL = {"memory_bytes": 200_000}
LETTERS = {"alphabet": "letters", "smoothing": "add_alpha", "order": 2}
TEXT = " ".join(f"{n * n % 977} Привет, {n % 13} café 你好." for n in range(400))
FIXTURE = Path(__file__).with_name("model_format_1.npz")


def saved(model, path):
    model.save(path)
    with np.load(path) as arrays:
        return dict(arrays)


def test_add_alpha_by_hand():
    model = Model(**LETTERS)
    assert model.score("anything") == pytest.approx(math.log2(27))
    model.learn("abab")
    # After spaces "a" came once; after " a", "b" once; after "ab", "a" once and never "c".
    assert model.score("abc") == pytest.approx(-math.log2(1.1 * 1.1 * 0.1 / 3.7**3) / 3)


def test_probabilities_sum_to_one():
    model = Model(alphabet="letters", order=8, memory_bytes=60_000, registers=3)
    model.learn("over the lake and over the land " * 30, register=2)
    model.learn("the quick brown fox jumps over the lazy dog and then the cat " * 30)
    prompt = "over the la"
    before = model.score(prompt) * len(prompt)
    costs = [model.score(prompt + c) * (len(prompt) + 1) for c in " abcdefghijklmnopqrstuvwxyz"]
    assert sum(2 ** (before - cost) for cost in costs) == pytest.approx(1, abs=1e-4)


def test_registers_mix_by_hand():
    model = Model(**LETTERS, registers=3, switching=0.2)
    model.learn("ab  ")
    model.learn("ba", register=2)
    # Both have " " as a context and the empty one stands aside. Then only the first has " a".
    belief = np.array([1.1, 0.1]) / 1.2
    weights = 0.8 * belief + 0.2 / 3
    chances = np.mean([1.1, 0.1]) / 3.7, weights @ [1.1 / 3.7, 0] / weights[0]
    assert model.score("ab") == pytest.approx(-np.log2(chances).mean())
    with pytest.raises(NGramError, match="0 to 2"):
        model.learn("ab", register=3)


def test_a_prompt_chooses_the_register_of_a_sample():
    model = Model(**LETTERS, registers=3, switching=0.2)
    model.learn("cat one two " * 50)
    model.learn("dig one six " * 50, register=1)
    assert model.sample(4, prompt="cat one ", temperature=0) == "two "
    assert model.sample(4, prompt="dig one ", temperature=0) == "six "


def test_bits_are_divided_by_characters_not_bytes():
    assert Model(**SMALL).score("aя你") == pytest.approx(8 * (1 + 2 + 3) / 3)


@pytest.mark.parametrize("settings", [SMALL, LETTERS])
def test_learning_in_pieces_equals_learning_at_once(settings, tmp_path):
    text = TEXT + "Some words,  then -- more; words. " * 9
    whole, pieces, lines = (Model(**settings) for _ in range(3))
    whole.learn(text)
    cuts = [0, 1, 1, 3, 5000, *range(len(text) - 40, len(text) + 1)]
    for start, end in zip(cuts, cuts[1:], strict=False):
        pieces.learn(text[start:end])
    lines.learn(text[start : start + 7] for start in range(0, len(text), 7))
    for other in (pieces, lines):
        np.testing.assert_equal(saved(other, tmp_path / "a"), saved(whole, tmp_path / "b"))


def test_scoring_and_sampling_change_nothing(tmp_path):
    model = Model(**SMALL)
    model.learn(TEXT)
    before = saved(model, tmp_path / "a")
    assert model.score(TEXT) < 2
    assert model.sample(300, seed=1) == model.sample(300, seed=1) != model.sample(300, seed=2)
    assert len(model.sample(700)) == 700
    assert model.sample(5, prompt="5 café", temperature=0).startswith(" 你好.")
    np.testing.assert_equal(saved(model, tmp_path / "a"), before)


def test_samples_follow_the_counts():
    model = Model(**LETTERS, alpha=1e-6)
    model.learn("xya xyb xyb xyb " * 50)
    sample = model.sample(8000)
    assert sample.count("a") / sample.count("y") == pytest.approx(0.25, abs=0.04)


def test_counts_scores_and_steps_do_not_overflow():
    model = Model(**LETTERS)
    model._learners.steps = 2**40 - 100
    model.learn("a" * (EPOCH + 200) + "b")
    assert model.steps == 2**40 + EPOCH + 101
    table = jax.device_get(model._learners.table)
    assert table.counts.max() >= 2**15
    assert table.scores.max() < 20
    assert model.score("a" * 1000) < 0.01


def test_learning_never_copies_the_table():
    learners = Learners.start([n_gram.configure(**LETTERS | {"order": 5}, memory_bytes=10**8)], [0])
    window = np.zeros((1, 5 + CHUNK), np.uint8)
    arguments = learners.config, learners.table, learners.salt, window, CHUNK, 0, 0
    memory = kernels.learn_chunk.lower(*arguments).compile().memory_analysis()
    assert memory.temp_size_in_bytes < learners.table.keys.nbytes / 2


@pytest.mark.parametrize("policy", n_gram.POLICIES)
@pytest.mark.parametrize("smoothing", ["add_alpha", "kneser_ney"])
def test_the_table_fills_its_budget_and_no_more(policy, smoothing):
    config = n_gram.configure(policy, alphabet="letters", smoothing=smoothing, memory_bytes=618_264)
    size = sum(array.nbytes for array in jax.tree.leaves(n_gram.table.empty_table(config)))
    assert 618_264 - config.set_bytes < size == config.table_bytes <= 618_264


def test_a_loaded_model_learns_on_as_the_original(tmp_path):
    model = Model(seed=5, **SMALL)
    model.learn(TEXT[:3000])
    model.save(tmp_path / "model.npz")
    loaded = Model.load(tmp_path / "model.npz")
    assert loaded.learn(TEXT[3000:]) == model.learn(TEXT[3000:])
    np.testing.assert_equal(saved(loaded, tmp_path / "a"), saved(model, tmp_path / "b"))


def test_format_1_still_opens():
    """The fixture is an `lfu` model of order 3 in 9,000 bytes that has read "abcd" and "abab"."""
    model = Model.load(FIXTURE)
    assert (model.steps, model.config.policy.horizon) == (8, math.inf)
    assert model.score("abc") == pytest.approx(-math.log2(1.1 / 3.7))


def test_bad_files_get_a_clear_error(tmp_path):
    path, arrays = tmp_path / "model.npz", dict(np.load(FIXTURE))
    with pytest.raises(NGramError, match="Cannot read"):
        Model.load(path)
    for content in (b"", b"text", FIXTURE.read_bytes()[:-200]):
        path.write_bytes(content)
        with pytest.raises(NGramError, match="damaged"):
            Model.load(path)
    newer = json.dumps(json.loads(arrays["header"].item()) | {"format": 2})
    for change, message in [
        ({"header": newer}, "format 2.*Upgrade"),
        ({"keys": arrays["keys"][1:]}, "keys do not fit"),
        ({"memory_bytes": 10**6}, "damaged"),
        ({"steps": np.array({}, object)}, "damaged"),
    ]:
        np.savez(path, **arrays | change)
        with pytest.raises(NGramError, match=message):
            Model.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    model, path = Model.load(FIXTURE), tmp_path / "model.npz"
    path.write_text("old")

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(NGramError, match="No space"):
        model.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy": "duel"}, "Did you mean 'dual'"),
        ({"ordr": 3}, "Did you mean 'order'"),
        ({"order": 17}, "from 1 to 16"),
        ({"order": 2.5}, "whole number"),
        ({"vigilance": math.nan}, "from 0 to 1"),
        ({"two_speeds": "no"}, "true or false"),
        ({"memory_bytes": 100}, "needs 25728"),
        ({"memory_bytes": 1e12}, "4294967296"),
        ({"smoothing": "good_turing"}, "add_alpha"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(NGramError, match=message):
        Model(**settings)


@pytest.mark.parametrize("text", [b"bytes", None, [1], "\ud800"])
def test_what_is_not_text_is_refused(text):
    with pytest.raises(NGramError, match="string|Unicode"):
        Model(**SMALL).learn(text)
