import libcst as cst
import pytest

from gradlint.sources.errors import SourceError
from gradlint.sources.parsing import parse


@pytest.mark.parametrize(
    "text",
    [
        "x = b'a' 'b'",
        "try: pass\nexcept: pass\nexcept OSError: pass",
        "def f(a=1, b): pass",
        "from a import b,",
    ],
)
def test_errors_that_only_validation_may_find_are_found(text):
    with pytest.raises(SourceError, match="syntax error"):
        parse(text)


def test_libcst_validates_again_for_others_in_the_process():
    parse("x = 1")
    with pytest.raises(cst.CSTValidationError):
        cst.Name("not a name")


def test_valid_python_that_libcst_rejects_is_not_called_a_syntax_error():
    with pytest.raises(SourceError, match="valid Python"):
        parse("x = (" + "'a' " * 5000 + ")")
