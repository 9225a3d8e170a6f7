"""`guarded`, which checks each call of one function before it runs."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from refraction.catalog import Catalog
from refraction.catalog.formats.python import python_name
from refraction.errors import OptionError
from refraction.model.values import canonical, printable
from refraction.runtime.arguments import Binder, has_json_form, json_view
from refraction.runtime.decision import BlockedCallError, Decision, internals_of, withdraw_off_loop
from refraction.runtime.driver import ASYNC, SYNC, Driver, run_sync
from refraction.runtime.guard import Guard, guard_of
from refraction.runtime.tracking import Caller, result_of

F = TypeVar("F", bound=Callable[..., Any])

_EACH_ONE_RUNS = Caller(delivered_id=lambda call: None)


@overload
def guarded(function: F, /, *, guard: Guard | None = None, **options: Any) -> F: ...
@overload
def guarded(*, guard: Guard | None = None, **options: Any) -> Callable[[F], F]: ...
def guarded(function: F | None = None, /, *, guard: Guard | None = None, **options: Any) -> F | Callable[[F], F]:
    """Repair a function's arguments before each call, or raise `BlockedCallError` with feedback for the model.

    It takes a `Guard`, or a guard's options. The function's own signature is the catalog. Inside
    `with guard.conversation(id):`, its calls are that conversation's.
    """
    chosen = guard_of(guard, options)
    if function is None:
        return lambda function: guarded(function, guard=chosen)
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(guarded(function.__func__, guard=chosen)))
    if not callable(function) or isinstance(function, type):
        raise OptionError(f"guarded goes on a function, not on {function!r}; its options are given by name")
    target = _GuardedFunction(function, chosen)

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        return run_sync(_Invocation(target, args, kwargs).run(SYNC))

    @functools.wraps(function)
    async def achecked(*args: Any, **kwargs: Any) -> Any:
        return await _Invocation(target, args, kwargs).run(ASYNC)

    return cast(F, achecked if inspect.iscoroutinefunction(function) else checked)


class _GuardedFunction:
    """A guarded function with its catalog. That is read on the first call, when forward references can be resolved."""

    def __init__(self, function: Callable[..., Any], guard: Guard) -> None:
        self.name = python_name(function).strip("<>")
        self.binder = Binder(function)
        self.guard = guard

    @functools.cached_property
    def catalog(self) -> Catalog:
        return Catalog.load({self.name: self.binder.function})

    @functools.cached_property
    def schema_names(self) -> dict[str, str]:
        return {name: alias for alias, name in self.binder.aliases.items()}

    @functools.cached_property
    def unchecked(self) -> frozenset[str]:
        """The parameters that the model never sees: `self`, a framework's context and withheld ones."""
        declared = self.catalog[self.name].input.properties
        named = (
            name
            for name, parameter in self.binder.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        )
        hidden = (name for name in named if self.schema_names.get(name, name) not in declared)
        return frozenset((*hidden, *self.guard.policy.for_tool(self.name).withheld_parameters))


class _Invocation:
    """One call of a guarded function."""

    def __init__(self, target: _GuardedFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parameters = target.binder.parameters
        slots = [name for name, one in parameters.items() if one.kind <= one.POSITIONAL_OR_KEYWORD]
        given = dict(zip(slots, args, strict=False))
        self._target = target
        self._as_given = functools.partial(target.binder.function, *args, **kwargs)
        self._extra = args[len(slots) :]
        if twice := sorted(given.keys() & kwargs.keys()):
            raise TypeError(f"{target.name}() got multiple values for argument {twice[0]!r}")
        given |= kwargs
        self._unchecked = {name: given.pop(name) for name in target.unchecked if name in given}
        self._given = {target.schema_names.get(name, name): value for name, value in given.items()}
        try:
            self._views = json_view(self._given)
        except Exception:  # the guard then refuses them as they are, or only observes
            self._views = self._given
        self.reply = {"name": target.name, "arguments": self._views, "id": target.name}

    async def run(self, driver: Driver) -> Any:
        """Check the call, make it, and record its result."""
        guard, catalog = self._target.guard, self._target.catalog
        decision = await driver.either(
            guard.check, guard.acheck, self.reply, catalog=catalog, conversation=_EACH_ONE_RUNS
        )
        try:
            start = self._bound(decision)
        except BlockedCallError:
            await withdraw_off_loop(driver, decision)
            raise
        try:
            output = await start() if driver.is_async else start()
        except Exception as error:
            await _settle(driver, decision, None, error)
            raise
        await _settle(driver, decision, output, None)
        return output

    def _bound(self, decision: Decision) -> Callable[[], Any]:
        """Return the function with its repaired arguments, ready to call. Raises `BlockedCallError`."""
        if decision.mode == "probe":
            return self._as_given
        if not decision.runnable:
            raise BlockedCallError(decision.feedback(), decision)
        (call,) = decision.calls
        renamed = {e.after: e.path[0] for e in decision.result.edits if e.kind == "rename_argument" and not e.path[1:]}
        arguments, edited = {}, dict(self._given)
        for name, value in call.arguments.items():
            written = renamed.get(name, name)
            is_unchanged = written in self._views and canonical(self._views[written]) == canonical(value)
            arguments[name] = edited.pop(str(written), value) if is_unchanged else value  # the caller's own object
        try:
            if edited and not has_json_form(edited):  # the repair was made on a stand-in
                raise ValueError("An argument that needs a repair holds a value with no JSON form.")
            return self._target.binder.bind(arguments, self._extra, self._unchecked)
        except ValueError as error:
            raise BlockedCallError(f"{self._target.name} was not run. {printable(str(error))}", decision) from None


async def _settle(driver: Driver, decision: Decision, output: Any, error: Exception | None) -> None:
    internals = internals_of(decision)
    if decision.calls and (internals.tracking.state or internals.reserved):
        call, tracking = decision.calls[0], internals.tracking
        reserved = internals.reserved.get(call.step)
        await tracking.off_loop(driver, lambda: tracking.settle(call, result_of(output, error), reserved))
