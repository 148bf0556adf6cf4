"""The accuracy of `enroll --views=0` on the folds of `fusion_prune --folds=5`, and its errors.

python -m tools.cross_validate_enroll --data=citrus_fruits

An enrolment needs no validation photos, so each fold enrols all the photos that it does not test.
"""

import numpy as np

from tfzoo import data, runtime, scores
from tfzoo.enrollment.fitting import fit_head
from tools import _measuring

_FOLD_COUNT = 5


def main() -> None:
    parser = _measuring.parser(__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--encoder", default="field")
    options = parser.parse_args()
    encoder = runtime.load_encoder(options.encoder)
    dataset = data.load(options.data, encoder.size)
    embeddings, labels = encoder.embed_dataset(dataset), dataset.labels
    predictions = np.empty_like(labels)
    for fold in range(_FOLD_COUNT):
        is_test = data.split_for_classifier(dataset, 0, fold, _FOLD_COUNT).subsets == "test"
        support = (embeddings[~is_test], labels[~is_test])
        head = fit_head(*support, dataset.classes, encoder.preset, dataset.groups[~is_test])
        predictions[is_test] = head.predict(embeddings[is_test])["probabilities"].argmax(1)
    confusions = scores.list_confusions(dataset.classes, labels, predictions)
    _measuring.show(
        ["Class", "Predicted", "Photos"],
        [[x.label, x.taken_for, x.count] for x in confusions],
        f"Accuracy: {scores.Score.of_share(predictions == labels, dataset.groups)}",
    )


if __name__ == "__main__":
    main()
