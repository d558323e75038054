"""Tests that a patch applies only to the function that it was written for."""

import types

import pytest

import piton
from piton.compat import patching


def doubled(stock, *args, **kwargs):
    return 2 * stock(*args, **kwargs)


@pytest.mark.parametrize("function", [lambda a, b: a + b, lambda a, b, later=0: a + b])
def test_a_parameter_in_brackets_may_be_absent(function):
    library = types.SimpleNamespace(add=function)
    patching.wrap(library, "add", "a b [later]", doubled)
    assert library.add(1, b=2) == 6


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        ({}, "it is missing"),
        ({"add": lambda b, a: 0}, r"its parameters are \(b, a\)"),
        ({"add": lambda a, b, new=0: 0}, r"its parameters are \(a, b, new\)"),
    ],
)
def test_a_target_that_has_gone_or_changed_is_an_error(contents, complaint):
    library = types.SimpleNamespace(**contents)
    with pytest.raises(piton.UnsupportedError, match=complaint):
        patching.wrap(library, "add", "a b [later]", doubled)
    assert vars(library) == contents


def test_each_kind_of_method_is_called_as_before():
    class Library:
        def plain(self, a):
            return a

        @staticmethod
        def static(a):
            return a

        @classmethod
        def of_class(cls, a):
            return a

    for name, parameters in (("plain", "self a"), ("static", "a"), ("of_class", "a")):
        patching.wrap(Library, name, parameters, doubled)
        assert getattr(Library(), name)(3) == 6
