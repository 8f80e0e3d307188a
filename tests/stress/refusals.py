import contextlib
import re


@contextlib.contextmanager
def clear_refusal(patterns):
    """Lets through only the product's own messages. Any other comes from a library: a fault."""
    try:
        yield
    except ValueError as error:
        if not re.search("|".join(patterns), str(error)):
            raise
