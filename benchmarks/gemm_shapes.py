"""Draws (M, N, K) shapes of the three kinds on which the matrix products are fitted and judged."""

import random

# The hidden size, the size of the feed-forward layer, and the width of the keys, of some public language models.
MODELS = [
    (2048, 5632, 256),
    (2048, 8192, 512),
    (2560, 9728, 1024),
    (3072, 8192, 1024),
    (3584, 18944, 512),
    (4096, 11008, 4096),
    (4096, 14336, 1024),
    (5120, 13824, 5120),
    (5120, 27648, 1024),
    (6144, 16384, 1024),
    (7168, 18432, 1024),
    (8192, 28672, 1024),
]


def _layer(draw):
    hidden, inner, keys = draw.choice(MODELS)
    return draw.choice([(hidden, hidden), (hidden + 2 * keys, hidden), (inner, hidden), (hidden, inner)])


def _log_uniform(draw, low, high):
    return round(low * (high / low) ** draw.random())


def few_rows(draw):
    """A model's layer with 1 to 64 rows."""
    return _log_uniform(draw, 1, 64), *_layer(draw)


def many_rows(draw):
    """A model's layer with 333 to 3,000 rows."""
    return _log_uniform(draw, 333, 3000), *_layer(draw)


def any_shape(draw):
    """Three multiples of 8 from 256 to 10,000. Half the shapes are drawn evenly, and half evenly in the logarithm."""
    pick = draw.choice([lambda: draw.randint(32, 1250), lambda: _log_uniform(draw, 32, 1250)])
    return 8 * pick(), 8 * pick(), 8 * pick()


def other_rows(draw):
    """A model's layer with a number of rows that the other kinds leave out."""
    return _log_uniform(draw, *draw.choice([(65, 332), (65, 332), (3000, 8192)])), *_layer(draw)


def shapes(kind, count, seed):
    draw = random.Random(f"{kind.__name__} {seed}")
    return [kind(draw) for _ in range(count)]
