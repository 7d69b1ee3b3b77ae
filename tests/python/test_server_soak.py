"""A short run of bench/soak.py, on a tiny model."""

from bench.soak import CONTEXT, soak

MEMORY = 150 * 10**6


def test_a_crowd_gets_right_answers_within_the_memory(shoal, tiny_model):
    command = [shoal.path, "serve", tiny_model(max_position_embeddings=CONTEXT), "--precision", "f32"]
    soaked = soak([*command, "--threads", 1], MEMORY, seconds=15, margin=1e-3)
    assert len({question.answer for question in soaked.questions}) > 10, "a mix-up must show"
    assert [answer for tally in soaked.tallies for answer in tally.wrong] == []
    assert all(tally.waits for tally in soaked.tallies)
    assert soaked.peak_bytes <= MEMORY
