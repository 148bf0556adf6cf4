"""The length and hyperparameters of a stage. No TensorFlow here, so errors are raised at once."""

import dataclasses
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from tfzoo import console
from tfzoo.errors import UserError

_MAX_RATE_FACTOR = 6
_EPISODIC_SETTINGS = ("way", "shot", "queries", "frozen_norm")
# Stored only where they differ from the default, so that runs stored without them still resume.
_OPTIONAL_SETTINGS = ("nesterov", "constant_rate", "padding")


@dataclass(frozen=True)
class Stage:
    steps: int = 0
    epochs: int = 0  # Added to `steps`.
    batch: int = 48
    optimizer: str = "adamw"  # Or "sgd", with momentum 0.9.
    nesterov: bool = True
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    constant_rate: bool = False  # No warm-up and no decay.
    drops: int = 0  # Evenly spaced drops of the rate. 0 warms up, then follows a cosine.
    drop_factor: float = 1.0
    gamma_l1: float = 0.0  # The penalty that makes batch norm's γ sparse.
    label_smoothing: float = 0.1
    # See `pipeline.Augmentation` for the next nine.
    crop: int = 0
    padding: int = 0
    min_area: float = 1.0
    turns: bool = True
    jitter: float = 0.2
    rotation: float = 0.0
    shear: float = 0.0
    zoom: float = 0.0
    shift: float = 0.0
    validations: int = 0  # Besides one before the first step.
    bfloat16: bool = False  # For wide convolutions, on CPUs that have it.
    # Episodic stages use these in place of `batch`.
    way: int = 5
    shot: int = 1
    queries: int = 4
    frozen_norm: bool = False  # A five-class episode is a poor sample for batch statistics.

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not isinstance(value, str) and not 0 <= value < math.inf:
                raise UserError(f"{name} must be a finite number, 0 or more.")
        rules = {
            'optimizer must be "adamw" or "sgd"': self.optimizer in ("adamw", "sgd"),
            "batch and way must be 2 or more": min(self.batch, self.way) >= 2,
            "shot and queries must be 1 or more": min(self.shot, self.queries) >= 1,
            "crop must be 0, or 16 or more": self.crop == 0 or self.crop >= 16,
            "min_area must be above 0 and at most 1": 0 < self.min_area <= 1,
            "label_smoothing must be at most 1": self.label_smoothing <= 1,
        }
        for rule, is_met in rules.items():
            if not is_met:
                raise UserError(f"{rule}.")

    def for_share(self, share: float) -> Stage:
        """For training only this share of the weights.

        Adam moves each weight about equally far, so fewer weights need a higher learning rate.
        """
        factor = min(share**-0.5, _MAX_RATE_FACTOR) if self.optimizer == "adamw" else 1
        return replace(self, learning_rate=self.learning_rate * factor)

    def get_settings(self) -> dict[str, Any]:
        """Returns the stage as `config.json` stores it."""
        return {
            name: value
            for name, value in dataclasses.asdict(self).items()
            if name not in _OPTIONAL_SETTINGS or value != getattr(Stage, name)
        }

    def total_steps(self, photos: int) -> int:
        return self.steps + math.ceil(self.epochs * photos / self.batch)

    def count_validations(self, image_count: int) -> int:
        """How often `loop.fit` calls its validator."""
        steps = self.total_steps(image_count)
        return min(self.validations, steps) + 1 if steps and self.validations else 0


@dataclass(frozen=True)
class Stages:
    """A recipe's stages, one to a field."""

    def get_settings(self) -> dict[str, Any]:
        """Returns `settings.stages` of `config.json`."""
        return {name: stage.get_settings() for name, stage in vars(self).items()}

    def with_overrides(self, overrides: Iterable[str]) -> Self:
        """Applies settings such as "recover.steps=500"."""
        schedule = self
        for override in overrides:
            stage_name, name, text = _parse_override(override)
            if stage_name not in vars(self) or name not in vars(Stage()):
                raise UserError(
                    f"`overrides={override}`: give STAGE.SETTING=VALUE. "
                    f"Stages: {', '.join(vars(self))}. Settings: {', '.join(vars(Stage()))}."
                )
            stage = getattr(schedule, stage_name)
            kind = type(getattr(Stage(), name))
            try:
                value = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
            except KeyError, ValueError:
                raise UserError(
                    f'`overrides={override}`: "{text}" is no {kind.__name__}.'
                ) from None
            # A length given in one unit replaces the schedule's in either.
            changes = {"steps": 0, "epochs": 0} if name in ("steps", "epochs") else {}
            schedule = replace(schedule, **{stage_name: replace(stage, **changes | {name: value})})
        return schedule

    def log_ineffective_overrides(
        self,
        overrides: Iterable[str],
        skipped: Collection[str] = (),
        episodic: Collection[str] = (),
        unvalidated: Collection[str] = (),
    ) -> None:
        """Logs each of `overrides`, already applied, that the run will not read.

        Args:
            overrides: As for `with_overrides`.
            skipped: The stages that the run's other settings leave out.
            episodic: The stages that train on episodes in place of batches.
            unvalidated: The stages that get no validator.
        """
        for override in overrides:
            stage_name, name, _ = _parse_override(override)
            stage, is_episodic = getattr(self, stage_name), stage_name in episodic
            is_length = name in ("steps", "epochs")
            is_batch_setting = name == "label_smoothing" or (name == "batch" and not stage.epochs)
            reasons = {
                "does not run with these settings": stage_name in skipped,
                "has no steps": not (stage.steps or stage.epochs or is_length),
                "trains on episodes": is_episodic and is_batch_setting,
                "does not train on episodes": not is_episodic and name in _EPISODIC_SETTINGS,
                "has no validation": stage_name in unvalidated and name == "validations",
                "has a constant rate": name in ("drops", "drop_factor") and stage.constant_rate,
                "does not use SGD": name == "nesterov" and stage.optimizer != "sgd",
                "takes random resized crops": name == "padding" and stage.min_area < 1,
                "has no drops": name == "drop_factor" and not stage.drops,
            }
            if reason := next((text for text, applies in reasons.items() if applies), None):
                console.log_message(
                    f"`overrides={override}` has no effect: the stage {stage_name} {reason}."
                )


def _parse_override(override: str) -> tuple[str, str, str]:
    """The stage, the setting and the value of "STAGE.SETTING=VALUE"."""
    key, _, text = (part.strip() for part in override.partition("="))
    stage_name, _, name = key.partition(".")
    return stage_name, name, text
