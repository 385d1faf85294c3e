import pytest


@pytest.fixture(autouse=True)
def device():
    """Every tensor and module of a test is on the GPU, where there is one."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    torch.set_default_device("cuda" if torch.cuda.is_available() else None)
    yield
    torch.set_default_device(None)
