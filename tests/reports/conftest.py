import io

import pytest
from rich.console import Console


@pytest.fixture
def capture_output():
    """Returns the output of `print_function(*arguments, console)`, on a console of 80 columns by default."""

    def capture(print_function, *arguments, **options):
        file = io.StringIO()
        print_function(*arguments, Console(**{"file": file, "width": 80, **options}))
        return file.getvalue()

    return capture
