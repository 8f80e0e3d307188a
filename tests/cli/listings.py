"""A small table of houses, with a column of every common kind."""

import io

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
LISTINGS = pd.DataFrame(
    {
        "listing": [f"{one:05}" for one in range(120)],
        "size": random.uniform(30, 200, 120).round(2),
        "tax": random.integers(1000, 9000, 120),
        "rate": random.integers(1, 30, 120) / 100,
        "town": random.choice(["Århus", "Old, Town", "New\nPort"], 120),
        "built": pd.Timestamp(1990, 1, 1) + pd.to_timedelta(random.integers(9000, size=120), "D"),
    }
)
LISTINGS["price"] = (
    2 * LISTINGS["size"]
    + LISTINGS.tax / 100
    + 300 * LISTINGS.rate
    + 40 * (LISTINGS.town == "Århus")
    + 3 * (LISTINGS.built.dt.year - 1990)
    + random.normal(size=120)
).round(1)
CLEAN = LISTINGS.to_csv(index=False, lineterminator="\n")
EXACT = dict.fromkeys(
    ["prediction", "lower", "upper"], lambda text: text if text.isalpha() else float(text)
)


def table_of(result):
    assert result.returncode == 0, result.stderr
    return pd.read_csv(
        io.StringIO(result.stdout), dtype={"listing": str}, engine="python", converters=EXACT
    )


def assert_refused(result, *words):
    assert result.returncode in (1, 2) and not result.stdout
    assert result.stderr.count("\n") == 1 and all(word in result.stderr for word in words), (
        result.stderr
    )
