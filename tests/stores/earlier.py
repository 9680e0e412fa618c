"""The simulated study in earlier.sqlite, a store whose fingerprints are of bytecode. Commit c765745 wrote it."""

import nestwise as nw


def generate(rng, shifted):
    y = rng.normal(size=20)
    if shifted:
        y = y + 1
    y = y + 5
    return y, {"m": 5.0 + shifted}


def mean(y):
    if y[0] > 6.5:
        raise ValueError("too high")
    return nw.Study.Estimates({"m": (y.mean(), 0.22)}, scores={"spread": y.std()}, criteria={"bic": y.var()})


study = nw.Study(generate, conditions={"shifted": [False, True]}, methods={"mean": mean}, select=["mean"])
