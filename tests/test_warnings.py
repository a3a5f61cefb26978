"""A deprecated call in our own code fails the tests."""

import pytest

DEPRECATED_CALL = "import warnings; warnings.warn('removed soon', DeprecationWarning)"


@pytest.mark.parametrize("module", ["bot.cli.main", "evaluators", "storage.store"])
def test_a_deprecation_warning_from_our_code_is_an_error(module):
    with pytest.raises(DeprecationWarning):
        exec(DEPRECATED_CALL, {"__name__": module})
