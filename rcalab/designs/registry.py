"""The registry of designs by name: the built-in ones, and those that users register."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeGuard, get_type_hints, overload

from pydantic import create_model

from rcalab.agents.arm import MAX_MEMBERS, Design
from rcalab.agents.grounding import find_instances
from rcalab.agents.role import Role, build_output_schema
from rcalab.errors import InputError, format_suggestion
from rcalab.files import fingerprint, hash_file
from rcalab.perturbations.settings import Perturbations
from rcalab.validation import StrictModel

type DesignFunction = Callable[..., Awaitable[Any]]

# The module that defines each built-in design. It is imported when the design is first requested.
BUILT_IN_MODULES = {
    "baro": "baselines",
    "digest": "baselines",
    "single": "single",
    "commander": "commander",
    "vote": "vote",
    "cascade": "cascade",
    "investigator": "investigator",
    "sharded": "sharded",
}
RESERVED_NAMES = {*BUILT_IN_MODULES, "predictions", "recommended"}
ARM_KEYS = {
    "design",
    "of",
    "model",
    "models",
    "prompts",
    "limits",
    "label",
    "samples",
    "grid",
    *Perturbations.model_fields,
}
DESIGN_FILE_MODULE_PREFIX = "designs_"

_designs: dict[str, Design] = {}
_designs_by_function: dict[DesignFunction, Design] = {}  # Includes those whose name was registered again.


@overload
def design[F: DesignFunction](function: F, /) -> F: ...
@overload
def design[F: DesignFunction](
    *, roles: Sequence[Role] = (), model_free: bool = False, member_count: tuple[int, int] | None = None
) -> Callable[[F], F]: ...
def design(
    function: DesignFunction | None = None,
    /,
    *,
    roles: Sequence[Role] = (),
    model_free: bool = False,
    member_count: tuple[int, int] | None = None,
) -> Any:
    """Register `async def name(context, *, option=default)` as a design that an arm can name.

    Args:
        roles: Roles to declare in addition to those that the function refers to by name, which are detected.
        model_free: Whether the design asks no role itself, so that its runs depend on neither model nor limits.
        member_count: The minimum and maximum number of arms in `of`, which the design runs with `context.consult`.
            By default a user's design accepts any number up to MAX_MEMBERS, and a built-in design accepts none.
    """

    def register_design(function: DesignFunction) -> DesignFunction:
        name = function.__name__
        is_built_in = function.__module__.startswith("rcalab.")
        if not inspect.iscoroutinefunction(function) or not inspect.signature(function).parameters:
            raise InputError(f"The design {name!r} must be written as `async def {name}(context)`.")
        if name in RESERVED_NAMES and not is_built_in:
            raise InputError(f"rcalab already has a design called {name!r}. Rename your function.")
        _designs[name] = _designs_by_function[function] = Design(
            name=name,
            function=function,
            options=_build_options_model(function),
            roles=roles,
            model_free=model_free,
            member_count=member_count or (0, 0 if is_built_in else MAX_MEMBERS),
            source=None if is_built_in else "",  # `get_design` computes the hash.
        )
        return function

    return register_design if function is None else register_design(function)


def get_design(name_or_function: str | DesignFunction) -> Design:
    """Return a registered design, with its detected roles and its source hash. Raises InputError if it is unknown."""
    # References are resolved here, because roles and helpers may be defined, or redefined, after the design.
    registered = _find_registered_design(name_or_function)
    references = list(_iterate_references(registered.function, set()))
    roles_by_id = {id(role): role for role in (*registered.roles, *find_instances(Role, references))}
    roles = list(roles_by_id.values())
    if registered.source is None:
        return replace(registered, roles=roles)
    return replace(registered, roles=roles, source=_hash_source(registered.function.__module__, references, roles))


def _find_registered_design(name_or_function: str | DesignFunction) -> Design:
    if isinstance(name_or_function, str):
        name = name_or_function
        if name in BUILT_IN_MODULES:
            importlib.import_module(f"rcalab.designs.{BUILT_IN_MODULES[name]}")
        if name not in _designs:
            raise InputError(f"there is no design {name!r}.{format_suggestion(name, {*BUILT_IN_MODULES, *_designs})}")
        return _designs[name]
    if not callable(name_or_function) or name_or_function not in _designs_by_function:
        raise InputError(f"{name_or_function!r} is not a design. Decorate its function with @rcalab.design.")
    return _designs_by_function[name_or_function]


def hash_functions(functions: Sequence[Callable[..., Any]]) -> str:
    """Return a hash of a user's `functions`, their descriptions, and what they refer to in their own modules."""
    return fingerprint(
        [
            [
                function.__doc__,
                str(inspect.signature(function)),
                _hash_source(function.__module__, list(_iterate_references(function, set())), ()),
            ]
            for function in functions
        ]
    )


def list_role_names() -> set[str]:
    """Return the role names of all designs that are registered so far."""
    return {role.name for name in list(_designs) for role in get_design(name).roles}


def load_design_file(path: Path) -> None:
    """Execute the Python file at `path`, which registers its `@rcalab.design` functions."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Correct the path in `designs`.")
    module_name = DESIGN_FILE_MODULE_PREFIX + fingerprint(str(path))
    module = importlib.util.module_from_spec(ModuleSpec(module_name, loader=None, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[module_name] = module
    try:
        # Compiled from source, because cached bytecode would miss an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"{path}: could not be run: {type(error).__name__}: {error}") from error


def _build_options_model(function: DesignFunction) -> type[StrictModel]:
    """Return a model with a field for each parameter of `function` after the context."""
    type_hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for name, parameter in list(inspect.signature(function).parameters.items())[1:]:
        if name in ARM_KEYS:
            raise InputError(
                f"The design {function.__name__!r} has an option {name!r}, which every arm has already. Rename it."
            )
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[name] = (type_hints.get(name, Any), default)
    return create_model("Options", __base__=StrictModel, **fields)


def _iterate_references(function: Any, visited: set[FunctionType]) -> Iterator[object]:
    """Yield `function` and the closure and global values that it uses, recursing into functions of its module."""
    visited.add(function)
    yield function
    closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
    names = dict.fromkeys(name for code in _iterate_code_objects(function.__code__) for name in code.co_names)
    global_values = [function.__globals__[name] for name in names if name in function.__globals__]
    for value in (*closure_values, *global_values):
        if not _is_module_function(value, function.__module__):
            yield value
        elif value not in visited:
            yield from _iterate_references(value, visited)


def _is_module_function(value: object, module_name: str) -> TypeGuard[FunctionType]:
    return isinstance(value, FunctionType) and value.__module__ == module_name


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for nested_code in find_instances(CodeType, code.co_consts):
        yield from _iterate_code_objects(nested_code)


def _hash_source(module_name: str, references: Sequence[object], roles: Sequence[Role]) -> str:
    """Hash a user's design for the freeze file. Stored runs do not rely on it: they are replayed before reuse."""
    parts: list[object] = [{**vars(role), "output": build_output_schema(role.output)} for role in roles]
    for value in references:
        if isinstance(value, str | int | float):
            parts.append(repr(value))
        elif _is_module_function(value, module_name):
            if module_name.startswith(DESIGN_FILE_MODULE_PREFIX):
                parts.append(hash_file(Path(value.__code__.co_filename)))
            else:
                # A function from a notebook has no source file.
                parts += map(_describe_bytecode, _iterate_code_objects(value.__code__))
    return fingerprint(parts)


def _describe_bytecode(code: CodeType) -> tuple[str, tuple[str, ...], list[str]]:
    # The repr of a code object or a frozenset differs between processes.
    constants = [repr(constant) for constant in code.co_consts if not isinstance(constant, CodeType | frozenset)]
    return code.co_code.hex(), code.co_names, constants
