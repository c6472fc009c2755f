"""The `jaxreg` command's exit status, and its errors as plain lines."""

import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from jaxreg.cli.arguments import parse
from jaxreg.cli.output import note, warning_as_note

_CLOSED_PIPE = 141  # What a shell reports for a program that SIGPIPE ended.


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # The locale's encoding may lack the letters of a name.
    try:
        with warnings.catch_warnings(action="default"):
            warnings.filterwarnings("ignore", category=DeprecationWarning)
            warnings.showwarning = warning_as_note()
            # Each command loads its own packages, so the others start sooner and work without them.
            importlib.import_module(f"jaxreg.cli.{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return _CLOSED_PIPE
    except KeyboardInterrupt:
        note("interrupted.")
        return 128 + signal.SIGINT
    except MemoryError:
        note("error: out of memory. For data this large, use jaxreg.compress from Python.")
    except (ValueError, OSError, ImportError) as error:
        note(f"error: {error}")
    except Exception as error:
        note(f"error: unexpected {type(error).__name__}: {error}")
    else:
        return 0
    return 1
