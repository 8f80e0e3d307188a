import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="package")
def client():
    """Two worker processes on loopback."""
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Its HTTP server would take port 8787, as would that of a test in another process.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def no_client():
    """What Dask does with no client, even while the package's is open."""
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
        yield


@pytest.fixture(params=["no_client", "client"])
def scheduler(request):
    request.getfixturevalue(request.param)


@pytest.fixture
def small_sample(monkeypatch):
    """The driver holds 400 rows, so that a small table is fitted as a large one is."""
    monkeypatch.setattr("consensio._data.dataset.SAMPLE_ROWS", 400)
