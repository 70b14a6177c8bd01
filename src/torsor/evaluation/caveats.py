"""The sentences that qualify an evaluation, shared by the command line, the library's log and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

_RATIO_TOLERANCE = 0.1


def describe_leakage(result: Mapping[str, Any]) -> str | None:
    """Return a sentence on the leaked triples of an `Evaluation.to_dict()`, or None if there are none."""
    if not result["leaked"] or result["split"] == "train":
        return None
    # A result that an earlier release saved has neither `triples` nor `unleaked_mrr`.
    share = f" ({result['leaked'] / result['triples']:.1%})" if "triples" in result else ""
    others = "" if result.get("unleaked_mrr") is None else f" The MRR of the others is {result['unleaked_mrr']:.4f}."
    return (
        f"{result['leaked']:,} {result['split']} triples{share} are leaked, which inflates these metrics: "
        f"train has them as they are, reversed or under a redundant relation.{others}"
    )


def describe_unseen(result: Mapping[str, Any]) -> str | None:
    """Return a sentence on the unseen triples of an `Evaluation.to_dict()`, or None if there are none."""
    if not result["unseen"]:
        return None
    return (
        f"{result['unseen']:,} {result['split']} triples have an entity or relation unseen in train, and are included."
    )


def describe_text_use(sources: Sequence[str]) -> str:
    """Return a sentence on what a ranker used besides the triples, given `Evaluation.text`."""
    if not sources:
        return "No text was used."
    return f"Text was used ({', '.join(sources)}), so the results do not compare with graph-only ones."


def describe_reliability(reliability: Mapping[str, Any]) -> str:
    """Return the sentences that say what `Evaluation.reliability` measures."""
    text = (
        f"From {reliability['queries']:,} queries drawn without regard to the test split. Precision is the share "
        "of answers that are test triples, so it does not count true answers that no split has."
    )
    ratio = reliability["test_to_valid_ratio"]
    if ratio is not None and abs(ratio - 1) > _RATIO_TOLERANCE:
        text += f" Test is {ratio:.2f} times the size of valid, so precision should be that multiple of probability."
    return text
