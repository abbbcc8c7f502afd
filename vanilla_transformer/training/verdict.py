"""What a run says of its scores: whether a gain over the parent is real, and whether the model is usable."""

from ..lineage import code
from .presets import PRESETS
from .selection import FEW_SENTENCES, LEAST_BLEU, Scorer, Scores
from .settings import ResolvedSettings

LEAST_CHRF = 35  # translations of short labels can be good with a BLEU near 0
# A model has learnt nothing if the right source makes a reference's tokens no likelier than a wrong one does.
LEAST_GAIN = 0.05  # in a token's log-probability
FEW_UPDATES = 200
HIGH_RATE, LOW_RATE = 3, 100  # how many times above or below the usual rate is suspect
SIGNIFICANT = 0.05


def gains(scores: dict[str, Scores], parent_scores: dict[str, Scores]) -> list[str]:
    """A remark for each split and direction that the parent was scored on."""
    remarks = []
    for split, parent in parent_scores.items():
        own = scores.get(split, {})
        for name, after in own.get("directions", {"": own} if own else {}).items():
            if not (before := parent.get("directions", {"": parent}).get(name)):
                continue
            count, p = after["sentences"], after.get("p_value")
            sentences = f"{'only ' * (count < FEW_SENTENCES)}{count:,} {split} sentences"
            sentences += f" of {code(name)}" if name else ""
            gain = after["bleu"] - before["bleu"]
            remark = f"On {sentences}, the bare model's BLEU is {gain:+.2f} from its parent's."
            if p is not None:
                remark += (
                    f" That is {'not ' * (p >= SIGNIFICANT)}significant (p = {p:.3f}, paired bootstrap)."
                )
            if count < FEW_SENTENCES:
                remark += " So few say little of other text, or of what `translate` makes of it."
            remarks.append(remark)
    return remarks


def verdict(scorer: Scorer, scores: Scores, settings: ResolvedSettings, steps: int) -> str | None:
    """Why the scorer's model, with these validation scores, is not usable. None if it may be."""
    if scores["bleu"] >= LEAST_BLEU or scores["chrf"] >= LEAST_CHRF:
        return None
    figures = f"BLEU {scores['bleu']:.1f}, chrF {scores['chrf']:.1f}"
    gain = scorer.log_probability({}) - scorer.log_probability({}, with_wrong_sources=True)
    cause = _likely_cause(settings, steps)
    if gain < LEAST_GAIN and scores["sentences"] > 1:
        cause = cause or "Check with the `data` command that the pairs line up, and that there are thousands."
        return (
            f"The model has learnt nothing: its translations do not depend on the source ({figures}). {cause}"
        )
    cause = cause or "It needs more pairs that are like them, in subject and in length."
    return f"The model is not usable on text like its validation sentences ({figures}). {cause}"


def _likely_cause(settings: ResolvedSettings, steps: int) -> str | None:
    usual = PRESETS["small"].learning_rate
    if settings.optimizer == "adam":  # the peak of the paper's equation 3
        usual = (settings.d_model * (PRESETS["base"].warmup or 1)) ** -0.5
    if usual and not usual / LOW_RATE <= settings.learning_rate <= usual * HIGH_RATE:
        return (
            f"The likely cause is its learning rate of {settings.learning_rate:.2g}: try about {usual:.1g}."
        )
    if steps < max(FEW_UPDATES, settings.warmup):
        return f"The likely cause is that it made only {steps:,} updates: train for longer."
    return None
