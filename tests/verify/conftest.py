import os
import re
import runpy
import warnings
from pathlib import Path

import pytest

import gradlint

EXPECT = re.compile(r"# expect ?(\d*): check=(\w+) gradient=(\w+) causes=(\S+)")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """The tensors are tiny, and the cores are shared with other workers."""
    try:
        import torch
    except ImportError:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def caught():
    """Run an action, and return the result of every check that it makes."""
    pytest.importorskip("torch")
    from gradlint.verify.running.interception import Interceptor
    from gradlint.verify.settings import Settings

    def run(action, **settings):
        results = []
        interceptor = Interceptor(Settings(**settings), results.append, carry_on=True)
        with interceptor.installed(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            action()
        return results

    return run


@pytest.fixture
def mistakes_in(caught):
    """Run a script, and list where verify departs from its `# expect` and `# culprit` lines."""

    def run(script, **settings):
        text = script.read_text()
        expected = [found[1:] for found in EXPECT.findall(text) for _ in range(int(found[0] or 1))]
        assert expected
        results = caught(lambda: runpy.run_path(str(script), run_name="__main__"), **settings)
        mistakes = []
        for (check, gradient, kinds), result in zip(expected, results, strict=True):
            named = {cause.kind for cause in result.causes} or {"none"}
            right = (result.check, named) == (check, set(kinds.split(",")))
            if not right or gradient not in ("any", result.gradient) or result.path != str(script):
                mistakes.append(f"expected {check}, {gradient}, {kinds}:\n{result}")
        lines = {cause.line for result in results for cause in result.causes}
        for number, line in enumerate(text.splitlines(), 1):
            if "# culprit" in line and number not in lines:
                mistakes.append(f"line {number} is not named")
        return mistakes

    return run


@pytest.fixture
def environment():
    """For a process that must find this gradlint, installed or not."""
    root = str(Path(gradlint.__file__).parents[1])
    return {**os.environ, "PYTHONPATH": root, "OMP_NUM_THREADS": "1"}
