"""``tumorseg train risk`` and ``tumorseg evaluate risk``."""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from tumorseg.cli.registry import Commands, create_settings
from tumorseg.cli.study_commands import add_study_command, run_evaluation, run_training
from tumorseg.errors import InputError
from tumorseg.risk.settings import RiskSettings

if TYPE_CHECKING:
    from tumorseg.risk.model import RiskModel
    from tumorseg.study.risk.external_validation import ExternalValidation
    from tumorseg.study.risk_training import RiskStudy

CASES_HELP = "a score column, and either case, images and markups or reference, or the features"


def register(commands: Commands) -> None:
    """Add both commands to ``commands``."""
    for name, summary, run in (
        ("train risk", "fit a recurrence-risk model to scored breast cases", _run_training),
        ("evaluate risk", "cross-validate recurrence risk under each segmentation method", _run_evaluation),
    ):
        add_study_command(commands, name, summary, run, RiskSettings, cases_help=CASES_HELP)


def _run_training(arguments: argparse.Namespace) -> None:
    from tumorseg.study.risk_training import train_risk

    settings = create_settings(arguments, RiskSettings)
    run_training(arguments, partial(train_risk, arguments.cases, settings=settings), _describe_model)


def _describe_model(model: "RiskModel") -> list[str]:
    return [
        f"High risk is {model.cutoff:g} or more.",
        f"Features: {', '.join(model.features)}",
        f"Cross-validated {model.accuracy}",
        *model.metadata["notes"],
    ]


def _run_evaluation(arguments: argparse.Namespace) -> None:
    from tumorseg.study.risk.report import write_evaluation
    from tumorseg.study.risk_training import evaluate_risk

    settings = create_settings(arguments, RiskSettings)
    if arguments.model:
        _run_external_validation(arguments, settings)
        return
    run_evaluation(
        arguments,
        partial(evaluate_risk, arguments.cases, settings=settings),
        lambda studies, directory, overwrite: write_evaluation(
            studies, settings, directory, overwrite=overwrite
        ),
        partial(_print_studies, cutoff=settings.cutoff),
    )


def _print_studies(studies: "list[RiskStudy]", cutoff: float) -> None:
    for study in studies:
        is_high_risk = study.features.classify_scores(cutoff)
        outcome = study.validation.accuracy if study.validation else "not evaluated"
        counts = f"{is_high_risk.sum()} of {len(is_high_risk)} cases are high risk"
        print(f"{study.features.method}: {outcome}; {counts}", *study.notes, sep="\n  ")


def _run_external_validation(arguments: argparse.Namespace, settings: RiskSettings) -> None:
    from tumorseg.files.models import read_model
    from tumorseg.risk.model import RiskModel
    from tumorseg.study.risk.external_validation import validate_risk_model
    from tumorseg.study.risk.report import write_external_validation

    model = read_model(RiskModel, arguments.model)
    allowed_cutoffs = model.cutoff, RiskSettings.cutoff
    if settings not in [RiskSettings(method=settings.method, cutoff=cutoff) for cutoff in allowed_cutoffs]:
        raise InputError(
            f"--model fixes the features and the cut-off ({model.cutoff:g}); give no setting but --method."
        )
    run_evaluation(
        arguments,
        partial(validate_risk_model, arguments.cases, model, method=settings.method),
        lambda validation, directory, overwrite: write_external_validation(
            validation, model.cutoff, directory, overwrite=overwrite
        ),
        partial(_print_validation, cutoff=model.cutoff),
    )


def _print_validation(validation: "ExternalValidation", cutoff: float) -> None:
    heading = f"Score of {cutoff:g} or more in {len(validation.probabilities)} cases: {validation.accuracy}"
    print(heading, *validation.notes, sep="\n")
