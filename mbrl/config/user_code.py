"""The user's own environments, controllers and algorithms: finding, identifying and blaming them."""

import contextlib
import hashlib
import inspect
import pkgutil
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from mbrl_datasets.errors import MbrlError

_CLASS_ID = re.compile(rb"(?<=\x8c )[0-9a-f]{32}")  # cloudpickle draws one in each process for a script's class

T = TypeVar("T")


def import_from_here() -> None:
    """Let `module:name` find a module in the current folder, behind the installed ones."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def import_code(given: object, what: str) -> Any:
    """What `module:name` names. Anything that can be called stands for itself."""
    if callable(given):
        return given
    import_from_here()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return pkgutil.resolve_name(str(given))
    except Exception as error:
        raise MbrlError(
            f"Cannot import the {what} {given}: {cause(error).partition(' (pkgutil.py')[0]}. "
            "Give module:name, with the module installed or in the current folder."
        ) from error


def reference(code: Any) -> str:
    """`module:name` of a function or class, or of an object's class."""
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def stored_name(kind: type) -> str:
    """As `reference`, but a script goes by the name under which another process would import it."""
    main = sys.modules["__main__"]
    module = main.__spec__.name if getattr(main, "__spec__", None) else Path(getattr(main, "__file__", "__main__")).stem  # type: ignore[union-attr]
    return f"{module if kind.__module__ == '__main__' else kind.__module__}:{kind.__qualname__}"


def imported_class(base: type[T], name: str) -> type[T]:
    """The newest subclass with this stored name. A file never chooses code to import, so its owner must have."""
    kinds, found = [base], []
    for kind in kinds:
        kinds += type.__subclasses__(kind)
        found += [kind] * (stored_name(kind) == name)
    if not found:
        module = name.partition(":")[0]
        raise MbrlError(
            f"This policy needs the class {name}, and a policy folder never imports code by itself. If you trust that "
            f"module, `import {module}` first, or run `mbrl --import {module} …`."
        )
    return found[-1]


@contextlib.contextmanager
def blaming(code: Sequence[object]) -> Iterator[None]:
    """Report an error in the block as one of this code's, at its own line. Python callers still get the traceback."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MbrlError) or not code:
            raise
        libraries = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib")), "<")
        own = [
            frame for frame in traceback.extract_tb(error.__traceback__)[2:] if not frame.filename.startswith(libraries)
        ]
        where = f" at line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
        names = ", ".join(dict.fromkeys(map(reference, code)))
        said = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise MbrlError(f"The run with {names} failed{where}, with {said}. Fix that, then run it again.") from error


def fingerprint(code: object) -> str:
    """Changes with a function's, class's or object's source file, and with the values that it holds."""
    import cloudpickle

    digest = hashlib.sha256()
    owner: Any = code if inspect.isroutine(code) or inspect.isclass(code) or inspect.ismodule(code) else type(code)
    with contextlib.suppress(OSError, TypeError):  # defined in a notebook, or compiled
        digest.update(Path(inspect.getfile(owner)).read_bytes())
    with contextlib.suppress(Exception):  # holds a connection or a lock
        digest.update(_CLASS_ID.sub(b"", cloudpickle.dumps(code)))
    return digest.hexdigest()


def cause(error: BaseException) -> str:
    """The error and the line that raised it, in place of a traceback."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if len(frames) > 1 else ""
    return f"{type(error).__name__}: {str(error).rstrip('.')}{where}"
