"""Whatever a package exports says what each argument is, and what comes back."""

import inspect
from typing import is_typeddict

import pytest
from docstring_parser import google

import routebench_dataset
from routebench_dataset import episodes, release, rules

PACKAGES = (routebench_dataset, episodes, rules, release)
EXPORTED = [getattr(package, name) for package in PACKAGES for name in package.__all__]
CALLABLES = [value for value in EXPORTED if callable(value) and not is_typeddict(value)]
CALLABLES.remove(routebench_dataset.InputError)


@pytest.mark.parametrize("value", CALLABLES, ids=lambda value: value.__name__)
def test_each_argument_and_the_result_are_documented(value):
    signature, documented = inspect.signature(value), google.parse(value.__doc__)
    assert {entry.arg_name.lstrip("*") for entry in documented.params} == set(signature.parameters)
    if not inspect.isclass(value) and signature.return_annotation is not None:
        assert documented.returns
