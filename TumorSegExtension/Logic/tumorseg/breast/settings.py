"""What a user can choose about a breast run and about training."""

from dataclasses import dataclass

from tumorseg.settings import MethodSettings, TrainingSettings, declare_setting


@dataclass(frozen=True, kw_only=True)
class BreastSettings(MethodSettings):
    threshold: float = declare_setting(
        0.5, "Tumour probability at the outline. Lower values give larger outlines.", limits=(0.05, 0.95)
    )
    always_outline: bool = declare_setting(False, "Outline a prompt even where the tissue hardly enhances.")
    single_slice: bool = declare_setting(
        False, "Outline only the slice through the prompt's centre, as the paper does."
    )
    correct_motion: bool = declare_setting(True, "Align the phases around each lesion if the patient moved.")
    check_phases: bool = declare_setting(
        True, "Refuse phases that are repeated, subtracted, rescaled or out of order."
    )
    ftv_early_s: float = declare_setting(
        150.0, "Time from injection that the early phase of FTV and SER aims at.", limits=(0.0, 3600.0)
    )
    ftv_late_s: float = declare_setting(
        450.0, "Time from injection that the late phase of FTV and SER aims at.", limits=(0.0, 3600.0)
    )
    ftv_enhancement_percent: float = declare_setting(
        70.0, "Least early enhancement that counts in the functional tumour volume.", limits=(0.0, 500.0)
    )
    ftv_background_percent: float = declare_setting(
        60.0,
        "Least pre-contrast signal that counts in FTV, as a share of the box's 95th percentile.",
        limits=(0.0, 100.0),
    )


@dataclass(frozen=True, kw_only=True)
class BreastTrainingSettings(TrainingSettings):
    channels: int = declare_setting(2, "Channels chosen by conditional mutual information.", limits=(1, 6))
    components: int = declare_setting(
        5, "Gaussians in the mixture of each channel and class.", limits=(1, 20)
    )
    simulated_exams: int = declare_setting(
        120, "Simulated 3D exams added to the cases; the published preset uses none.", limits=(0, 500)
    )
    folds: int = declare_setting(5, "Folds of the cross-validation, split by patient.", limits=(2, 1000))
    seed: int = declare_setting(0, "Seed of every random choice.", limits=(0, 2**31 - 1))
