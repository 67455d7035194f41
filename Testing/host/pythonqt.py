"""PySide6 objects behind PythonQt's rules, so that code which fails in Slicer fails here."""

import enum
import inspect
import json
from functools import cache
from numbers import Real
from pathlib import Path

import numpy as np
import shiboken6
from PySide6 import QtCore

SLICER_WIDGETS = json.loads(Path(__file__).with_name("slicer_widgets.json").read_text())
"""The Python-visible members of each Slicer 5.12.3 and CTK class: the output of Qt's moc on its header."""

slot_errors = []
"""Stricter: exceptions raised in slots, which PythonQt prints and discards."""


class EnumValue(int):
    """An enum value as an integer. ``enum_type`` converts it back for PySide6."""

    def __new__(cls, value, enum_type):
        self = super().__new__(cls, value)
        self.enum_type = enum_type
        return self

    def __or__(self, other):
        return EnumValue(int(self) | int(other), self.enum_type)

    def __and__(self, other):
        return EnumValue(int(self) & int(other), self.enum_type)


class SlicerObject:
    """Base of the stand-ins for Slicer's classes. Their signals carry VTK objects, so they bypass Qt."""

    def get_slots(self, signature):
        return vars(self).setdefault("_slots", {}).setdefault(signature, [])

    def emit_signal(self, signature, *arguments):
        if not self.signalsBlocked():
            for slot in list(self.get_slots(signature)):
                slot(*arguments)


def wrap_value(value):
    """Convert a PySide6 value to what PythonQt returns: enums are integers and lists are tuples."""
    if isinstance(value, enum.Enum):
        return EnumValue(value.value, type(value))
    if isinstance(value, list | tuple):
        return tuple(map(wrap_value, value))
    return InstanceProxy(value) if isinstance(value, shiboken6.Shiboken.Object) else value


def unwrap_value(value):
    """Invert ``wrap_value``. Using a deleted C++ object raises ``ValueError``, as in PythonQt."""
    if isinstance(value, InstanceProxy):
        target = object.__getattribute__(value, "_target")
        if not shiboken6.isValid(target):
            raise ValueError(f"Trying to use a destroyed {type(target).__name__} object")
        return target
    if isinstance(value, EnumValue):
        return value.enum_type(int(value))
    if isinstance(value, list | tuple):
        return [unwrap_value(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


@cache
def list_slicer_members(cls, category):
    """List the real class's 'properties', 'signals' or 'callable' methods, without those of Qt's classes."""
    return [name for base in cls.__mro__ for name in SLICER_WIDGETS.get(base.__name__, {}).get(category, ())]


def get_qt_class(cls):
    return next(base for base in cls.__mro__ if base.__module__.startswith("PySide6"))


@cache
def find_property(cls, name):
    """Return the meta-property ``name`` of ``cls`` or None. ``name`` is an alias of ``objectName``."""
    if not issubclass(cls, QtCore.QObject):
        return None
    is_slicer_property = name in list_slicer_members(cls, "properties")
    meta = (cls if is_slicer_property else get_qt_class(cls)).staticMetaObject
    index = meta.indexOfProperty("objectName" if name == "name" and not is_slicer_property else name)
    if is_slicer_property and index < 0:
        raise NotImplementedError(f"The stand-in for {cls.__name__} lacks the property {name}")
    return meta.property(index) if index >= 0 else None


@cache
def list_signal_overloads(cls, name):
    if not issubclass(cls, QtCore.QObject):
        return []
    meta = get_qt_class(cls).staticMetaObject
    signals = (m for m in map(meta.method, range(meta.methodCount())) if m.methodType().name == "Signal")
    qt_signatures = [bytes(signal.methodSignature().data()).decode() for signal in signals]
    signatures = list_slicer_members(cls, "signals") + qt_signatures
    return [signature for signature in signatures if signature.startswith(f"{name}(")]


def coerce_value(value, current_value):
    """Convert ``value`` to the type of a property's ``current_value``. Stricter: text is never a bool."""
    if isinstance(current_value, enum.Enum):
        return type(current_value)(int(value))
    value = unwrap_value(value)
    if isinstance(current_value, bool | int | float):
        if not isinstance(value, Real):
            raise AttributeError(f"A {type(current_value).__name__} property cannot be set to {value!r}")
        return type(current_value)(value)
    return str(value) if isinstance(current_value, str) else value


def create_slot(function):
    """Wrap ``function`` so that it gets as many signal arguments as it has positional parameters.

    [PythonQt: src/PythonQtSignalReceiver.cpp, ``PythonQtSignalTarget::call``]
    """
    code = getattr(function, "__code__", None)
    has_fixed_arity = code and not code.co_flags & inspect.CO_VARARGS
    argument_count = code.co_argcount - inspect.ismethod(function) if has_fixed_arity else None

    def call_slot(*arguments):
        try:
            function(*wrap_value(arguments[:argument_count]))
        except Exception as error:
            slot_errors.append(error)

    return call_slot


def connect_signal(target, signature, function):
    """Connect by signature. Stricter: an unknown signature raises instead of returning False."""
    if signature not in list_signal_overloads(type(target), signature.partition("(")[0]):
        raise AttributeError(f"{type(target).__name__} has no signal {signature}")
    slot = create_slot(function)
    if signature in list_slicer_members(type(target), "signals"):
        target.get_slots(signature).append(slot)
    else:
        argument_count = 0 if signature.endswith("()") else signature.count(",") + 1
        fixed_arity_slot = [lambda: slot(), lambda a: slot(a), lambda a, b: slot(a, b)][argument_count]
        QtCore.QObject.connect(target, QtCore.SIGNAL(signature), fixed_arity_slot)
    return True


class SignalProxy:
    """A signal as an attribute. Stricter: ambiguous overloads must be connected by signature."""

    def __init__(self, target, overloads):
        self._target, self._overloads = target, overloads

    def connect(self, function):
        longest = max(self._overloads, key=len)
        if any(not longest.startswith(other[:-1]) for other in self._overloads):
            raise AttributeError(f"Connect one of {self._overloads} by its full signature")
        return connect_signal(self._target, longest, function)


def wrap_function(function):
    """Convert arguments and the return value, and reject keyword arguments."""

    def call_function(*arguments, **keywords):
        if keywords:
            raise ValueError("PythonQt takes no keyword arguments")
        return wrap_value(function(*unwrap_value(arguments)))

    return call_function


class InstanceProxy:
    """One Qt object as PythonQt exposes it: properties hide getters, and no new attribute can be set.

    [PythonQt: src/PythonQtInstanceWrapper.cpp]
    """

    def __init__(self, target):
        object.__setattr__(self, "_target", target)

    def __bool__(self):
        """False for a deleted object, and where ``isNull`` or ``isEmpty`` is true: an empty layout is false.

        [PythonQt: src/PythonQtClassWrapper.cpp, ``PythonQtInstanceWrapper_nonzero``, and the generated
        ``__nonzero__`` of ``QLayout``]
        """
        target = object.__getattribute__(self, "_target")
        if not shiboken6.isValid(target):
            return False
        predicate = getattr(target, "isNull", None) or getattr(target, "isEmpty", None)
        return not (predicate and predicate())

    def __getattr__(self, name):
        target = unwrap_value(self)
        cls = type(target)
        if meta_property := find_property(cls, name):
            getter = getattr(target, name, None) if meta_property.isEnumType() else None
            return wrap_value(getter() if callable(getter) else target.property(meta_property.name()))
        if overloads := list_signal_overloads(cls, name):
            return SignalProxy(target, overloads)
        if isinstance(target, QtCore.QObject) and name == "connect":
            return lambda signature, function: connect_signal(target, signature, function)
        if isinstance(target, QtCore.QObject) and name == "className":
            return lambda: cls.__name__
        if name == "setText":
            return lambda text: target.setText(str(text))
        is_slicer_method = any(
            method.startswith(f"{name}(") for method in list_slicer_members(cls, "callable")
        )
        if not is_slicer_method and (name.startswith("_") or not hasattr(get_qt_class(cls), name)):
            raise AttributeError(f"{cls.__name__} has no attribute named '{name}'")
        if not hasattr(target, name):
            raise NotImplementedError(f"The stand-in for {cls.__name__} lacks {name}()")
        return wrap_function(getattr(target, name))

    def __setattr__(self, name, value):
        target = unwrap_value(self)
        meta_property = find_property(type(target), name)
        if not meta_property or not meta_property.isWritable():
            raise AttributeError(f"{type(target).__name__} has no writable property '{name}'")
        target.setProperty(meta_property.name(), coerce_value(value, unwrap_value(getattr(self, name))))

    def __eq__(self, other):
        return isinstance(other, InstanceProxy) and unwrap_value(self) == unwrap_value(other)

    def __hash__(self):
        return id(unwrap_value(self))


class ClassProxy:
    """A Qt class as PythonQt exposes it: unscoped integer enums and no keyword arguments.

    [PythonQt: src/PythonQtClassWrapper.cpp] Stricter: it cannot be subclassed.
    """

    def __init__(self, cls, **static_members):
        self._cls = cls
        vars(self).update(static_members)

    def __call__(self, *arguments, **keywords):
        return wrap_function(self._cls)(*arguments, **keywords)

    def __getattr__(self, name):
        for type_name in filter(lambda attribute: attribute[0].isupper(), dir(self._cls)):
            enum_type = getattr(self._cls, type_name, None)
            if isinstance(enum_type, enum.EnumMeta) and name in enum_type.__members__:
                return vars(self).setdefault(name, wrap_value(enum_type[name]))
        member = getattr(self._cls, name)
        if isinstance(member, enum.EnumMeta):
            raise AttributeError(f"PythonQt has no scoped enum {name}; name the value on the class itself")
        return wrap_function(member) if callable(member) else member

    def __mro_entries__(self, bases):
        raise TypeError("The stand-in does not cover subclasses of Qt classes")
