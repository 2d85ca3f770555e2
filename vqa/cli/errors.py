"""How every command ends when the user, not the program, has something to fix."""

import functools
import io
import os
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from vqa.errors import VQAError

P = ParamSpec("P")
T = TypeVar("T")


def friendly_errors(main: Callable[P, T]) -> Callable[P, T]:
    """Turn a `VQAError` or an `OSError` into one message on stderr and exit status 1."""

    @functools.wraps(main)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe may not be able to encode a user's labels
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            returned = main(*args, **kwargs)
            sys.stdout.flush()  # so that a closed pipe is noticed here, and not as Python exits
            return returned
        except BrokenPipeError:  # the reader, such as `head`, has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(141) from None  # the shell's status for SIGPIPE
        except (VQAError, OSError) as error:
            print(f"error: {_describe(error)}", file=sys.stderr)
            raise SystemExit(1) from None
        except KeyboardInterrupt:
            raise SystemExit(130) from None  # the shell's status for Ctrl-C

    return guarded


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)
