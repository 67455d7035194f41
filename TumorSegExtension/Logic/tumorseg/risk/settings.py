"""What a user can choose about training and validating a recurrence-risk model."""

from dataclasses import dataclass

from tumorseg.settings import RadiomicsSettings, declare_setting


@dataclass(frozen=True, kw_only=True)
class RiskSettings(RadiomicsSettings):
    cutoff: float = declare_setting(
        26.0,
        "Lowest score that counts as high risk: 26 in current practice, 31 in the paper.",
        limits=(0.0, 100.0),
    )
    method: str = declare_setting(
        "auto",
        "Whose outlines to measure. With auto, training takes the references if every case has one and else "
        "the default method, and evaluation compares all that the cases allow.",
        choices=(
            "auto",
            "reference",
            "default",
            "published",
            "single_channel_mrf",
            "normalised_cuts",
            "fcm",
            "fcm_variance",
            "otsu",
        ),
    )
    features: str = declare_setting(
        "auto",
        "The candidate columns: names or patterns such as 'group*,volume_ml'. With auto, the kinetic "
        "statistics and any radiomics asked for, or in a table without them every numeric column but IDs "
        "and outcomes.",
    )
    max_features: int = declare_setting(6, "Most features that forward selection may choose.", limits=(1, 50))
    svm_cost: float = declare_setting(0.1, "The SVM's C. Lower values regularise more.", limits=(1e-4, 100.0))
    permutations: int = declare_setting(
        199,
        "Most reruns on shuffled scores; the test stops once chance is a likely cause.",
        limits=(0, 100_000),
    )
    seed: int = declare_setting(0, "Seed of the shuffles.", limits=(0, 2**31 - 1))
