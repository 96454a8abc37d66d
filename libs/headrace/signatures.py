"""What a workflow, an activity or a handler takes and returns."""

import inspect
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

from headrace.errors import ConfigurationError, SerializationError
from headrace.values import UNDECLARED, ValueType, value_type

NULL = b"null"
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Signature:
    def __init__(
        self,
        input: ValueType[Any] = UNDECLARED,
        output: ValueType[Any] = UNDECLARED,
        *,
        takes_input: bool = True,
        has_default: bool = False,
    ) -> None:
        self.input, self.output = input, output
        self.takes_input = takes_input
        self._has_default = has_default
        self.owner = ""

    def dump_input(self, value: Any) -> bytes:
        try:
            return NULL if value is None and self._has_default else self.input.dump(value)
        except SerializationError as error:
            owner = f" for {self.owner}" if self.owner else ""
            raise SerializationError(f"Bad input{owner}. {error}") from None

    def arguments(self, data: bytes) -> tuple[Any, ...]:
        """What to call the function with. Raises `SerializationError`."""
        try:
            value = self.input.load(data)
        except SerializationError:
            if not self.takes_input:
                raise SerializationError("It takes no input, but was given one.") from None
            if self._has_default and data == NULL:
                return ()
            raise
        return (value,) if self.takes_input else ()


def input_parameter(function: Callable[..., Any], skip: int) -> inspect.Parameter | None:
    """The parameter after the first `skip`, which must be the only one."""
    parameters = list(inspect.signature(function).parameters.values())
    usable = all(each.kind in _POSITIONAL for each in parameters)
    if not usable or not skip <= len(parameters) <= skip + 1:
        shape = "a Context, then one input or none" if skip else "one input or none"
        raise ConfigurationError(
            f"{function.__qualname__} must take {shape}. Put several values in a dataclass."
        )
    return parameters[skip] if len(parameters) > skip else None


def signature_of(function: Callable[..., Any], skip: int) -> Signature:
    signature = _annotated_signature(function, skip)
    signature.owner = function.__name__
    return signature


def _annotated_signature(function: Callable[..., Any], skip: int) -> Signature:
    parameter = input_parameter(function, skip)
    try:
        hints = get_type_hints(function, include_extras=True)
        output = value_type(hints.get("return", Any))
        if parameter is None:
            return Signature(value_type(None), output, takes_input=False)
        has_default = parameter.default is not parameter.empty
        return Signature(
            value_type(hints.get(parameter.name, Any)), output, has_default=has_default
        )
    except (NameError, SerializationError) as error:
        raise ConfigurationError(
            f"The annotations of {function.__qualname__} cannot be used: {error}"
        ) from None


def signature_from_subscript(instance: object) -> Signature:
    """For `Signal[bool]("approved")` and its kind. Without a subscript, any JSON value will do."""
    hints = get_args(getattr(instance, "__orig_class__", None))
    return Signature(*(UNDECLARED if hint is Any else value_type(hint) for hint in hints))
