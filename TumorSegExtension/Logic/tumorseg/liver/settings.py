"""What a user can choose about a liver run."""

from dataclasses import dataclass

from tumorseg.settings import MethodSettings, Settings, TrainingSettings, declare_setting


@dataclass(frozen=True, kw_only=True)
class LiverSettings(MethodSettings):
    threshold: float = declare_setting(
        0.5, "Tumour probability at the outline. Lower values give larger outlines.", limits=(0.05, 0.95)
    )
    min_diameter_mm: float = declare_setting(
        5.0, "Smallest lesion that a search of the whole liver reports.", limits=(0.0, 100.0)
    )
    always_outline: bool = declare_setting(
        False, "Segment a prompt even on healthy liver, or outside the liver."
    )


@dataclass(frozen=True, kw_only=True)
class LiverFittingSettings(Settings):
    """What training and cross-validation share."""

    classes: int = declare_setting(
        1,
        "Tumour classes. With 1, every label of the reference is tumour; with 2, its labels 1 and 2 are "
        "classes, such as viable and necrotic.",
        limits=(1, 5),
    )
    dimensions: int = declare_setting(
        6, "Dimensions of the manifold; 0 chooses them by residual error.", limits=(0, 12)
    )
    effort: float = declare_setting(
        1.0, "Scales the number of simulated prompts, and the time.", limits=(0.01, 20.0)
    )
    seed: int = declare_setting(0, "Seed of every random choice.", limits=(0, 2**31 - 1))


@dataclass(frozen=True, kw_only=True)
class LiverTrainingSettings(TrainingSettings, LiverFittingSettings):
    """The settings of ``tumorseg train liver``."""


@dataclass(frozen=True, kw_only=True)
class LiverEvaluationSettings(LiverFittingSettings):
    folds: int = declare_setting(
        4, "Folds of the cross-validation; each fits the manifold once.", limits=(2, 20)
    )
    brief: bool = declare_setting(
        False, "Score the default only: no other presets, comparison methods, noise sweep or phantoms."
    )


@dataclass(frozen=True, kw_only=True)
class NetworkTrainingSettings(Settings):
    network: str = declare_setting(
        "all",
        "Which network to train; the others are copied.",
        choices=("all", "organ", "detector", "lesion"),
    )
    from_scratch: bool = declare_setting(
        False, "Start from random weights, instead of fine-tuning the shipped networks."
    )
    effort: float = declare_setting(
        1.0, "Scales the number of training steps, and the time.", limits=(0.0001, 20.0)
    )
    seed: int = declare_setting(0, "Seed of every random choice.", limits=(0, 2**31 - 1))
