import dataclasses

import pytest

from fastdenoise.methods.registry import METHODS, parse_method_config


@pytest.mark.parametrize("name", METHODS)
def test_every_config_field_is_stored_under_its_public_name(name):
    fields = dataclasses.fields(METHODS[name].config_class)
    expected = {
        field.name: min(3 + 2 * index, field.metadata["range"][1]) for index, field in enumerate(fields)
    }
    assert (
        parse_method_config(name, {key: str(value) for key, value in expected.items()}).to_dict() == expected
    )
