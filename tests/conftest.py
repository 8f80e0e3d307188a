import matplotlib
from hypothesis import HealthCheck, Phase, settings

matplotlib.use("Agg")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    # Shrinking a failure through whole fits takes many minutes.
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
