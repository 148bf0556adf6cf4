"""`evaluate_encoder`: all that `evaluate --encoder` does."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tfzoo import console, fewshot
from tfzoo.data.splits import shared_classes
from tfzoo.errors import UserError, quote_names
from tfzoo.pipelines import runs
from tfzoo.pipelines.config import Location, to_list, to_path
from tfzoo.pipelines.encoder_sources import (
    DOWNLOADED_ENCODERS,
    EncoderSource,
    describe_source,
    open_encoder,
)
from tfzoo.reports import sections
from tfzoo.scores import Score
from tfzoo.survey.evaluation import Evaluation, EvaluationRun

_HEADLINE_HEAD = "discriminant"
_DEFAULT_WAY = 5


@dataclass(frozen=True, kw_only=True)
class EncoderEvaluation(Evaluation):
    """An encoder's accuracy on episodes.

    Attributes:
        heads: The scores by head or baseline, then by task, such as "5way_1shot".
        episodes: Their `count`, `way` and `queries`.
        classes: The classes that the episodes were drawn from.
        seen_classes: Those that the encoder was trained or tuned on.
        sizes: The encoder's `params` and `macs`, where they can be counted.
    """

    heads: dict[str, dict[str, Score]]
    episodes: dict[str, int]
    classes: Sequence[str]
    seen_classes: Sequence[str]
    sizes: dict[str, int]

    @property
    def test(self) -> dict[str, Score]:
        """The scores of the head that `enroll` uses, by task."""
        return self.heads[_HEADLINE_HEAD]

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        return {
            "test": fields["heads"][_HEADLINE_HEAD],
            "head": _HEADLINE_HEAD,
            **{name: fields[name] for name in ("heads", "episodes", "classes", "seen_classes")},
            **self.sizes,
            **super().as_json(),
        }


def evaluate_encoder(
    encoder: EncoderSource,
    data: Location | Sequence[Location],
    *,
    baseline: EncoderSource | None = None,
    size: int | None = None,
    weights: Location | None = None,
    way: int | None = None,
    shot: int | Sequence[int] = (1, 5),
    queries: int = 15,
    episodes: int = 1000,
    output_directory: Location | None = None,
    classes: str | Sequence[str] = (),
    grouping: Location = "auto",
    split: Location | None = None,
    seed: int = 0,
) -> EncoderEvaluation:
    """Scores an encoder and the baselines on the same few-shot episodes.

    Args:
        encoder: A preset's name, a run directory, the frozen "dinov2" or "mobilenet", a `.keras` or
            `.tflite` file, or a Keras model. The last three must take pixels in 0..255.
        baseline: Another such encoder to compare.
        size: The input's side, for a Keras model or file that takes images of any size.
        weights: A local safetensors file for the one of them that is "dinov2" or "mobilenet". If
            both are, it is for `encoder`.
        way: The classes of an episode. Default: 5, or all if there are fewer.
        shot: The support photos a class, or several such counts.
        queries: The query photos a class.
        episodes: The episodes for each `shot`.
        data, output_directory, classes, grouping, split: As for `survey.evaluate_classifier`.
        seed: Seeds the episodes and a random split.
    """
    shots = to_list(shot)
    if (
        not shots
        or min(*shots, queries, episodes - 1, _DEFAULT_WAY if way is None else way - 1) < 1
    ):
        raise UserError(
            "`shot` and `queries` must be 1 or more, and `way` and `episodes` 2 or more."
        )
    if size is not None and size < 1:
        raise UserError(f"`size` must be 1 or more, not {size}.")
    sources = [encoder] if baseline is None else [encoder, baseline]
    names = [describe_source(source) for source in sources]
    weighted = next((source for source in sources if source in DOWNLOADED_ENCODERS), None)
    if weights and not weighted:
        raise UserError("`weights` is only for dinov2 or mobilenet, as `encoder` or `baseline`.")
    settings: dict[str, Any] = {"encoder": names[0], "baseline": names[1] if names[1:] else None}
    settings |= {"size": size, "way": way, "shot": shots}
    settings |= {"weights": weights and str(weights), "queries": queries, "episodes": episodes}
    run = EvaluationRun(data, output_directory, classes, grouping, split, seed, **settings)
    runs.start_tensorflow()
    encoders = [open_encoder(x, size, to_path(weights) if x is weighted else None) for x in sources]
    if size and all(loaded.size != size for loaded in encoders):
        raise UserError(f"{names[0]} takes {encoders[0].size} px. Leave out `size={size}`.")
    if encoders[0].seen_classes is None:
        run.remarks.append(
            "A model alone doesn't record its training classes. If any are among these, this is no "
            "test of new classes."
        )
    dataset = run.load_dataset({loaded.size for loaded in encoders})
    if len(dataset.classes) < 2:
        raise UserError("Episodes need two classes or more, and the photos are of one.")
    if seen := shared_classes(dataset.classes, encoders[0].seen_classes or ()):
        console.log_message(
            f"The encoder was trained or tuned on {quote_names(seen)}, so this is no test of new "
            "classes. Pass `split` to keep to a split's test classes."
        )
    way = way or min(_DEFAULT_WAY, len(dataset.classes))
    tasks = fewshot.draw_tasks(dataset, way, shots, queries, episodes, seed)
    heads = fewshot.create_embedding_heads(encoders[0].embed(dataset))
    heads |= fewshot.create_baseline_heads(dataset)
    for other in encoders[1:]:
        cosine_head = fewshot.create_embedding_heads(other.embed(dataset))["cosine"]
        heads[f"baseline_{other.name}"] = cosine_head
    scored = fewshot.evaluate(heads, tasks).as_json(_HEADLINE_HEAD)
    table = sections.create_episode_table(scored)
    result = EncoderEvaluation(
        heads={
            head: {task: Score.from_json(score) for task, score in scores.items()}
            for head, scores in scored["heads"].items()
        },
        episodes=scored["episodes"],
        classes=dataset.classes,
        seen_classes=seen,
        sizes=encoders[0].sizes,
        **run.describe(dataset, [sections.format_block(table)]),
    )
    run.write_files(result, dataset, [f"{names[0]} on {', '.join(run.sources)}"], [table])
    return result
