import pytest

from gradlint.verify.running.job import Job
from gradlint.verify.settings import CannotRun
from gradlint.verify.targets import jobs_for


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    (tmp_path / "test_real.py").write_text("def test_it(): ...\n")
    (tmp_path / "test_script.py").write_text("print(1)\n")
    (tmp_path / "model.py").write_text("def test_like(): ...\n")
    monkeypatch.chdir(tmp_path)


def plan(*targets, inputs=()):
    return [(j.kind, j.targets) for j in jobs_for(targets, Job("script", [], inputs=list(inputs)))]


def test_tests_share_one_job():
    tests = ["tests", "test_real.py", "test_real.py::test_it[f(1)]", "model.py::test_like"]
    assert plan("model.py", *tests, "test_script.py") == [
        ("script", ["model.py"]),
        ("script", ["test_script.py"]),
        ("pytest", tests),
    ]


def test_expression():
    assert plan("model.py::nets[::2][0]", inputs=["3"]) == [
        ("expression", ["model.py", "nets[::2][0]"])
    ]


@pytest.mark.parametrize(
    ("target", "inputs", "message"),
    [
        ("gone.py", [], "gone.py: no such file"),
        ("model.py::Net(8)", [], "needs its inputs"),
        ("model.py", ["3"], "--input needs a target"),
    ],
)
def test_bad_targets(target, inputs, message):
    with pytest.raises(CannotRun, match=message):
        plan(target, inputs=inputs)
