"""Every tool on every kind of model, against numerical derivatives and plain arithmetic."""

import pandas as pd
import pytest
from kinds import KINDS, fitted

from catglm import SeparationWarning, catglm, choice_glm  # noqa: F401  (call() names both)

every_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("arrays", "scipy")])
def test_the_printed_call_reproduces_the_fit(kind):
    fit, data = fitted(kind)
    pd.testing.assert_frame_equal(
        eval(fit.call(), globals(), {"data": data}).summary_frame(),
        fit.summary_frame(),
        check_like=True,
        atol=1e-7,
    )
