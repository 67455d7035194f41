"""Models as ``.npz`` arrays with JSON metadata. Nothing is pickled.

A model is a frozen dataclass with a ``KIND`` and a ``metadata`` field. Its other fields are arrays, plain
values, None, dataclasses of the same sort, or tuples of one of these; ``__post_init__`` checks their shapes.
A class may set ``FORMAT_VERSION`` (default 1), and ``RENAMED_KEYS`` from its files' keys to field names.
"""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, ClassVar, Protocol, Union, get_args, get_origin, get_type_hints

import numpy as np

from tumorseg.errors import InputError
from tumorseg.files.atomic_write import require_new_file, stage_file
from tumorseg.imaging.grid import Array

MAX_MODEL_BYTES = 64 * 2**20
SHIPPED = Path(__file__).parents[1] / "models"


class Model(Protocol):
    KIND: ClassVar[str]

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What it was trained on, under which terms, and its cross-validated accuracy."""


def write_model(model: Model, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Write a model file. ``overwrite`` replaces an earlier model, and no other file.

    Raises:
        InputError: If ``path`` exists and may not be replaced.
    """
    require_model_output(Path(path), overwrite=overwrite)
    arrays: dict[str, Any] = {}
    header = {
        "format_version": _get_format_version(type(model)),
        "kind": model.KIND,
        "model": _pack_value(model, "model", arrays),
    }
    with stage_file(Path(path), overwrite=overwrite) as staged, staged.open("wb") as file:
        np.savez_compressed(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def require_model_output(path: Path, *, overwrite: bool) -> None:
    """Check that ``write_model`` may write to a path. Call it before long work.

    Args:
        path: The model file.
        overwrite: Whether an earlier model may be replaced.

    Raises:
        InputError: If ``path`` may not be replaced, or exists and is not a model file.
    """
    require_new_file(path, overwrite=overwrite)
    if path.exists() and not (zipfile.is_zipfile(path) and zipfile.Path(path, "header.npy").exists()):
        raise InputError(
            f"{path} exists and is not a model file, so it is not replaced; choose another name."
        )


def read_model[AnyModel: Model](
    model_class: type[AnyModel] | tuple[type[AnyModel], ...], path: str | PathLike[str]
) -> AnyModel:
    """Read a model file as ``model_class``, or as the one of several classes that has its format version.

    Raises:
        InputError: If the file is unreadable, damaged, too large, or of another kind or version.
    """
    classes = {
        _get_format_version(option): option
        for option in (model_class if isinstance(model_class, tuple) else [model_class])
    }
    kind = classes[max(classes)].KIND
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES:
                raise InputError(f"{path} unpacks to over {MAX_MODEL_BYTES >> 20} MB, more than a model may.")
        with np.load(path, allow_pickle=False) as arrays:
            text = arrays["header"].tobytes()
            header = json.loads(text)
            if header["kind"] != kind:
                raise InputError(f"{path} is a {header['kind']} model; a {kind} model is needed.")
            if header["format_version"] not in classes:
                raise InputError(
                    f"{path} has model format {header['format_version']}; this version reads formats up to "
                    f"{max(classes)}. Update TumorSegExtension."
                )
            versioned_class = classes[header["format_version"]]
            names = getattr(versioned_class, "RENAMED_KEYS", {})
            renamed = json.loads(text, object_pairs_hook=lambda pairs: {names.get(k, k): v for k, v in pairs})
            return _unpack_value(versioned_class, renamed["model"], arrays)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"The model {path} cannot be read: {error.strerror}.") from error
    except Exception as error:  # zipfile, zlib, numpy and json each have their own ways to fail
        raise InputError(
            f"{path} is damaged or is not a TumorSegExtension model ({error}). "
            f"Give a file written by 'tumorseg train {kind}'."
        ) from error


def resolve_model[AnyModel: Model](
    model_class: type[AnyModel], model: AnyModel | str | PathLike[str] | None, preset: str
) -> AnyModel:
    """Return a model from any of the ways to specify one.

    Args:
        model_class: The class to read a file as.
        model: A model, its path, or None for the shipped one.
        preset: Selects the shipped model.

    Raises:
        InputError: As ``read_model``.
    """
    if model is None:
        return read_shipped_model(model_class, f"{model_class.KIND}-{preset}")
    return read_model(model_class, model) if isinstance(model, str | PathLike) else model


@lru_cache
def read_shipped_model(model_class: Any, name: str) -> Any:
    """Return the model ``name.npz`` of the package, which is read once."""
    return read_model(model_class, SHIPPED / f"{name}.npz")


def _get_format_version(model_class: type) -> int:
    return getattr(model_class, "FORMAT_VERSION", 1)


def _pack_value(value: Any, key: str, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[key] = value
        return key
    if is_dataclass(value):
        return {f.name: _pack_value(getattr(value, f.name), f"{key}.{f.name}", arrays) for f in fields(value)}
    if isinstance(value, tuple):
        return [_pack_value(item, f"{key}.{n}", arrays) for n, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _unpack_value(value_type: Any, packed: Any, arrays: Mapping[str, Array]) -> Any:
    origin = get_origin(value_type)
    if origin in (Union, UnionType):
        (optional_type,) = set(get_args(value_type)) - {NoneType}
        return None if packed is None else _unpack_value(optional_type, packed, arrays)
    if value_type == Array:
        array = arrays[packed]
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise ValueError(f"{packed} does not hold finite numbers")
        return array
    if origin is tuple:
        return tuple(_unpack_value(get_args(value_type)[0], item, arrays) for item in packed)
    if isinstance(value_type, type) and is_dataclass(value_type):
        hints = get_type_hints(value_type)
        return value_type(
            **{f.name: _unpack_value(hints[f.name], packed[f.name], arrays) for f in fields(value_type)}
        )
    if not isinstance(packed, (int, float) if value_type is float else origin or value_type):
        raise TypeError(f"found {packed!r}, expected a {value_type.__name__}")
    return packed
