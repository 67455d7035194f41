"""The DICOM study and series that an image was read from, without the patient's name or ID."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import lru_cache
from typing import Any

from tumorseg.errors import InputError

PATIENT_DIGEST_SALT = b"tumorseg patient digest 1"
"""Public and constant, so that results written on different machines can be compared. Never change it."""
PATIENT_DIGEST_ITERATIONS = 100_000
PATIENT_DIGEST_BYTES = 2


@dataclass(frozen=True)
class ImageSource:
    """Provenance from DICOM headers. A value that the headers lack is empty."""

    modality: str = ""
    study_date: str = ""
    """ISO 8601, such as "2020-01-31"."""
    study_time: str = ""
    """ISO 8601, such as "14:05:00", on the scanner's clock."""
    study_uid: str = ""
    series_numbers: tuple[str, ...] = ()
    """As ``--series`` accepts them: "2", or "2.1" for one part of a series."""
    series_uids: tuple[str, ...] = ()
    """One for each entry of ``series_numbers``."""
    frame_of_reference_uid: str = ""
    contrast_agent: str = ""
    contrast_phase: str = ""
    """One of "unenhanced", "arterial", "portal" and "delayed", if a CT's description names exactly one."""
    patient_digest: str = field(default="", repr=False)
    """See ``compute_patient_digest``."""

    @property
    def study_datetime(self) -> str:
        """ISO 8601 text that sorts in order of time: the date alone without a time, empty without a date."""
        return "T".join(filter(None, (self.study_date, self.study_date and self.study_time)))

    def is_same_patient(self, other: "ImageSource | None") -> bool | None:
        """Compare the patient digests.

        Returns:
            None if either digest is unknown. False is certain; True is wrong for 1 in 65,536 pairs.
        """
        if other is None or not (self.patient_digest and other.patient_digest):
            return None
        return self.patient_digest == other.patient_digest

    def to_json(self) -> dict[str, Any]:
        """Return the fields as strings and lists of strings, for ``json.dumps``."""
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "ImageSource":
        """Invert ``to_json``. Unknown keys are ignored and missing keys are empty.

        Raises:
            InputError: If a value is not a string, or a list of strings, as its field requires.
        """
        values: dict[str, Any] = {}
        for source_field in fields(cls):
            value = content.get(source_field.name, source_field.default)
            is_list = isinstance(source_field.default, tuple)
            items = value if is_list else [value]
            if not (isinstance(items, list | tuple) and all(isinstance(item, str) for item in items)):
                raise InputError(
                    f"The image source's {source_field.name} is {value!r}; expected "
                    f"{'a list of strings' if is_list else 'a string'}. Restore the file that stores it."
                )
            values[source_field.name] = tuple(value) if is_list else value
        return cls(**values)


@lru_cache(maxsize=16)
def compute_patient_digest(patient_id: str) -> str:
    """Compute 16 bits of a salted PBKDF2-SHA256 hash of a patient ID.

    The digest tells patients apart and cannot be inverted: about 1,500 eight-digit IDs share each value.
    It is no anonymisation: whoever holds a short list of candidate IDs can test them against it.

    Args:
        patient_id: DICOM ``PatientID``. Letter case and surrounding whitespace are ignored.

    Returns:
        Four hexadecimal digits, or "" for an empty ID.
    """
    normalized_id = patient_id.strip().casefold().encode()
    if not normalized_id:
        return ""
    return hashlib.pbkdf2_hmac(
        "sha256", normalized_id, PATIENT_DIGEST_SALT, PATIENT_DIGEST_ITERATIONS, PATIENT_DIGEST_BYTES
    ).hex()
