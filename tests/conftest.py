import os

import pytest
from hypothesis import settings

# Tracking costs a process per command; the tests of tracking turn it back on.
os.environ["MBRL_TRACKING"] = "off"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["DVC_NO_ANALYTICS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def drift():
    from logs import drift_log  # only once the variables above are set

    return drift_log()


@pytest.fixture(scope="session")
def drift_model(drift):
    import mbrl

    return mbrl.fit_dynamics(drift)
