from itertools import count

import numpy as np
import pytest


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """The SVS file of a simulated section, written once."""
    folder, numbers, paths = tmp_path_factory.mktemp("sections"), count(), {}

    def write(section):
        if repr(section) not in paths:
            paths[repr(section)] = section.write(folder / f"section-{next(numbers)}.svs")
        return paths[repr(section)]

    return write


@pytest.fixture(scope="session")
def errors_of():
    """Errors at random true landmarks, in ‰ of the fixed slide's diagonal."""

    def errors(alignment, fixed, moving):
        ours, theirs = fixed.landmarks(moving)
        distances = np.hypot(*(alignment.to_moving(ours) - theirs).T) * moving.mpp / fixed.mpp
        return 1000 * distances / np.hypot(*alignment.fixed.size)

    return errors
