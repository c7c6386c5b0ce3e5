import pytest

from tests.refresh import repeatable_kernels


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """nbval starts a notebook's kernel while it sets up the first cell."""
    if item.path.suffix != ".ipynb":
        return (yield)
    with repeatable_kernels():
        return (yield)
