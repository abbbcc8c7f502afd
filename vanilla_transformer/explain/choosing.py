"""The data for the page's last section: each step's likeliest tokens, and what became of the beams."""

from typing import Any

from ..inference.engine import length_penalty
from .labels import Labels
from .observations import Observations

LIKELIEST = 5  # tokens listed for each output step


def choices(trace: Observations, labels: Labels) -> list[list[dict[str, Any]]]:
    """For each step the likeliest tokens, always with the one that was written."""
    written, steps = trace["output.ids"].tolist(), []
    for step, (chosen, row) in enumerate(zip(written, trace["output.probabilities"], strict=True)):
        likeliest = row.topk(min(LIKELIEST, len(row))).indices.tolist()
        listed = likeliest if chosen in likeliest else [*likeliest[:-1], chosen]
        steps.append(
            [
                {
                    "id": token,
                    "label": labels.at(written if token == chosen else [*written[:step], token], step),
                    "probability": row[token].item(),
                    "chosen": token == chosen,
                }
                for token in listed
            ]
        )
    return steps


def tree(trace: Observations, labels: Labels) -> list[list[dict[str, Any]]]:
    """Each step's candidates. `parent` is the rank, one step earlier, of the beam that each continues."""
    written = trace["output.ids"].tolist()
    # A byte token is labelled with its character, whose other bytes are taken from the likeliest branch.
    branches = {tuple(written[: step + 1]): written for step in range(len(written))}
    for candidates in reversed(trace.search):
        for candidate in candidates:
            branch = branches.setdefault(tuple(candidate.ids), candidate.ids)
            branches.setdefault(tuple(candidate.ids[:-1]), branch)
    ranks = {tuple(c.ids): rank for candidates in trace.search for rank, c in enumerate(candidates)}
    return [
        [
            {
                "label": labels.at(branches[tuple(c.ids)], step),
                "text": c.text,
                "total": c.log_probability,
                "finished": c.kept and c.ids[-1] == trace.config.eos_token_id,
                "parent": ranks.get(tuple(c.ids[:-1])),
                "fate": "winner" if c.ids == written[: step + 1] else "kept" if c.kept else "dropped",
            }
            for c in candidates
        ]
        for step, candidates in enumerate(trace.search)
    ]


def is_cut_off(trace: Observations) -> bool:
    """Whether the translation stopped at the length limit, which happens only if no beam ended."""
    return trace["output.ids"][-1].item() != trace.config.eos_token_id


def finalists(trace: Observations) -> list[dict[str, Any]]:
    """The beams that the translation was chosen from, itself first."""
    written, end = trace["output.ids"].tolist(), trace.config.eos_token_id
    ended = [c for candidates in trace.search for c in candidates if c.kept and c.ids[-1] == end]
    beams = [c for c in trace.search[-1] if c.kept] if is_cut_off(trace) else ended
    return [
        {
            "text": c.text,
            "total": c.log_probability,
            "length": len(c.ids),
            "penalty": length_penalty(len(c.ids), trace.length_penalty),
            "score": c.score,
        }
        for c in sorted(beams, key=lambda c: (c.ids != written, -c.score))
    ]
