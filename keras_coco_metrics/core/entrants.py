"""What takes part in the matching under a set of rules."""

from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core import federation
from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.ranking import Ranked, rank_detections
from keras_coco_metrics.core.rules import CLASS, Rules
from keras_coco_metrics.core.shapes import Shapes


class Entrants(NamedTuple):
    batch: Batch  # objects that play no part have become padding
    detections: Ranked
    beyond_cap: tf.Tensor  # how many detections the cap left out

    @classmethod
    def of(cls, batch: Batch, tables: MatchTables, rules: Rules, shapes: Shapes) -> "Entrants":
        detections, beyond_cap = rank_detections(batch, tables, rules, shapes)
        if rules.federated:
            # Detections that are not judged still use up a cap, and that for a whole class comes later.
            batch, detections = federation.narrowed(batch, detections, rules.cap_scope == CLASS, shapes)
        return cls(batch, detections, beyond_cap)
