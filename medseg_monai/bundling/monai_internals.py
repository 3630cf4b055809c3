"""Every dependency on undocumented MONAI behavior: its call stack, local variables, attributes and error messages.

MONAI passes a component only its own arguments, but validating settings and recording the network definition need
the whole config and the command that is running. No other module inspects the call stack.
tests/bundling/test_monai_internals.py checks each assumption; run it before raising MONAI's upper bound.
"""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import monai.bundle
from monai.bundle import ConfigParser, ConfigWorkflow

T = TypeVar("T")

# Local variables of MONAI's export and verify commands, holding --ckpt_file and --config_file.
CHECKPOINT_VARIABLE = "ckpt_file_"
CONFIG_FILE_VARIABLE = "config_file_"
CLI_MODULE = "monai.bundle.__main__"
# Exceptions that an invalid override causes: (type, fragment of the message, explanation for the user).
CONFIG_ERRORS = (
    (TypeError, "unexpected keyword argument", "A nested setting is unknown"),
    (ValueError, "is not defined in the config content", "A setting refers to an undefined id"),
    (ModuleNotFoundError, "Cannot locate class or function path", "A _target_ cannot be imported"),
)

# Stored in packed configs: the id of the code finder, and the reference that evaluates it.
FINDER_ID = "bundled_code"
FINDER_REFERENCE = f"@{FINDER_ID}#on_path"
FINDER_IMPORTS = ("$import inspect", "$import sys", "$import traceback", "$from pathlib import Path")


@dataclass(frozen=True)
class RunningWorkflow:
    """The state of the ``ConfigWorkflow`` that is evaluating a config.

    Attributes:
        parser: the merged config, with overrides applied.
        config_dir: the directory of the first config file.
        run_id: the id that the workflow will run.
    """

    parser: ConfigParser
    config_dir: Path
    run_id: str


def _iterate_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _find_caller(caller_type: type[T]) -> T:
    """Return the innermost instance of ``caller_type`` that has a method on the call stack."""
    for frame in _iterate_frames():
        if isinstance(caller := frame.f_locals.get("self"), caller_type):
            return caller
    raise RuntimeError(f"No {caller_type.__name__} is on the call stack. Call this function from a bundle config.")


def get_running_workflow() -> RunningWorkflow:
    """Return the workflow that called the current config component. Raises RuntimeError outside a workflow."""
    workflow = _find_caller(ConfigWorkflow)
    return RunningWorkflow(workflow.parser, workflow.config_root_path, workflow.run_id)


def get_running_parser() -> ConfigParser:
    """Return the parser that is instantiating the current config component. Raises RuntimeError outside a parser."""
    return _find_caller(ConfigParser)


def is_called_by_bundle_load() -> bool:
    """Return whether ``monai.bundle.load`` is on the call stack."""
    load_code = inspect.unwrap(monai.bundle.load).__code__
    return any(frame.f_code is load_code for frame in _iterate_frames())


def is_called_by_bundle_run() -> bool:
    """Return whether ``monai.bundle.run`` is on the call stack."""
    run_code = inspect.unwrap(monai.bundle.run).__code__
    return any(frame.f_code is run_code for frame in _iterate_frames())


def is_monai_cli() -> bool:
    """Return whether this process was started as ``python -m monai.bundle``."""
    return getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None) == CLI_MODULE


def find_export_checkpoint() -> Path | None:
    """Return ``--ckpt_file`` of the MONAI export command on the call stack, or None if there is none."""
    return next((Path(file) for frame in _iterate_frames() if (file := frame.f_locals.get(CHECKPOINT_VARIABLE))), None)


def describe_config_error(error: BaseException) -> str | None:
    """Return a one-line message if ``error`` or one of its causes reports an invalid override, else None."""
    cause: BaseException | None = error
    while cause is not None:
        for error_type, fragment, explanation in CONFIG_ERRORS:
            if isinstance(cause, error_type) and fragment in str(cause):
                return f"{explanation}: {cause}"
        cause = cause.__cause__
    return None


def build_code_finder(package: str) -> dict[str, Any]:
    """Build the config section that adds a packed bundle's root directory to ``sys.path``.

    MONAI extends ``sys.path`` after ``initialize``, and never for an export. None of our code can run before it is
    importable, so the finder consists of config expressions. ``bundle_root`` is often still ".", so they also locate
    the config file: a workflow stores its directory, and the export and verify commands hold it in a local variable.

    Args:
        package: the name of the vendored package in the bundle's root directory.

    Returns:
        The value for ``FINDER_ID``. It needs ``FINDER_IMPORTS``, and takes effect through ``FINDER_REFERENCE``.
    """
    for_each_frame = "for frame, _ in traceback.walk_stack(inspect.currentframe())"
    return {
        "package": package,
        "workflow_roots": (
            f"$[owner.config_root_path.resolve().parent {for_each_frame} "
            "if isinstance(owner := frame.f_locals.get('self'), monai.bundle.ConfigWorkflow)]"
        ),
        "command_roots": (
            f"$[Path(file).resolve().parent.parent {for_each_frame} "
            f"for file in monai.utils.ensure_tuple(frame.f_locals.get('{CONFIG_FILE_VARIABLE}', []))]"
        ),
        "roots": f"$[Path(str(@bundle_root)).resolve(), *@{FINDER_ID}#workflow_roots, *@{FINDER_ID}#command_roots]",
        "on_path": (
            f"$sys.path.extend(str(root) for root in @{FINDER_ID}#roots "
            f"if (root / @{FINDER_ID}#package).is_dir() and str(root) not in sys.path)"
        ),
    }
