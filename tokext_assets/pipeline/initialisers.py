"""Every initialiser by its name. Resizing is given one, and so does not know of those that train."""

from tokext_assets.checkpoint.context import Initialiser
from tokext_assets.checkpoint.initialisers import baseline, focus, subword
from tokext_assets.training.initialisers import calibrated, distill, refine

INITIALISERS: dict[str, Initialiser] = {
    "baseline": baseline.initialise,
    "subword": subword.initialise,
    "focus": focus.initialise,
    "calibrated": calibrated,
    "refine": refine,
    "distill": distill,
}
