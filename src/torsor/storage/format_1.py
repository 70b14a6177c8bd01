"""The codec of format 1. The strings in this module are the file format and `Model.record`; they never change."""

from collections.abc import Mapping
from typing import Any

from torsor.config.settings import Settings
from torsor.storage.manifest import Manifest
from torsor.storage.metadata import (
    BeforeRefit,
    EpochMetrics,
    RunOptions,
    StopReason,
    TrainingMetadata,
    TrainingState,
    TrainingSummary,
    UpdateSummary,
)

Document = dict[str, Any]

STOP_REASON_TEXTS = {
    StopReason.MAX_EPOCHS: "all epochs were run",
    StopReason.TIME_LIMIT: "the time was up",
    StopReason.EARLY_STOPPING: "validation stopped improving",
    StopReason.DIVERGED: "the loss or the weights stopped being finite; lower the learning rate",
    StopReason.INTERRUPTED: "it was interrupted",
    StopReason.CALLBACK: "a callback requested the stop",
}
_STOP_REASONS = {text: reason for reason, text in STOP_REASON_TEXTS.items()}

# Each of these maps an internal name to its saved key.
_EPOCH_KEYS = {
    "epoch": "epoch",
    "loss": "loss",
    "valid_mrr": "valid_mrr",
    "seconds": "seconds",
    "elapsed_seconds": "elapsed",
}
_STATE_KEYS = {
    "epoch": "epoch",
    "step": "step",
    "total_steps": "steps",
    "average_count": "averaged",
    "epoch_seconds": "epoch_seconds",
    "seconds": "seconds",
    "best_epoch": "best_epoch",
    "best_files": "best_files",
}
_UPDATE_KEYS = {
    "triple_count": "facts",
    "is_frozen": "frozen",
    "epoch_count": "epochs",
    "entity_count": "entities",
    "relation_count": "relations",
}
_DIGEST_KEYS = {
    "train triples": "train facts",
    "valid triples": "valid facts",
    "test triples": "test facts",
    "triple weights": "weights of facts",
    "labels": "labels",
}


def encode_fields(value: object, keys: Mapping[str, str]) -> Document:
    """Return the attributes of `value` under the saved keys that `keys` gives them."""
    return {key: getattr(value, name) for name, key in keys.items()}


def decode_fields(document: Mapping[str, Any], keys: Mapping[str, str]) -> Document:
    """Return the entries of `document` under the internal names that `keys` gives them."""
    return {name: document[key] for name, key in keys.items()}


def _encode_progress(progress: TrainingSummary | TrainingState) -> Document:
    return {
        "stopped": None if progress.stop_reason is None else STOP_REASON_TEXTS[progress.stop_reason],
        "history": [encode_fields(metrics, _EPOCH_KEYS) for metrics in progress.history],
    }


def _decode_stop_reason(document: Mapping[str, Any]) -> StopReason | None:
    return None if document["stopped"] is None else _STOP_REASONS[document["stopped"]]


def _decode_history(document: Mapping[str, Any]) -> list[EpochMetrics]:
    return [EpochMetrics(**decode_fields(entry, _EPOCH_KEYS)) for entry in document["history"]]


def encode_summary(summary: TrainingSummary | None) -> Document:
    """Return the record's entries for one training loop."""
    if summary is None:
        return {}
    return {
        "epochs": summary.epoch_count,
        "seconds_per_epoch": summary.seconds_per_epoch,
        "seconds": summary.seconds,
        "best_epoch": summary.best_epoch,
    } | _encode_progress(summary)


def _decode_summary(document: Mapping[str, Any]) -> TrainingSummary | None:
    if "history" not in document:
        return None
    return TrainingSummary(
        epoch_count=document["epochs"],
        seconds=document["seconds"],
        best_epoch=document.get("best_epoch"),
        stop_reason=_decode_stop_reason(document),
        history=tuple(_decode_history(document)),
    )


def encode_training_state(state: TrainingState) -> Document:
    """Return the `progress` entry of a checkpoint's record."""
    return encode_fields(state, _STATE_KEYS) | {"loss": [state.loss_sum, state.loss_weight]} | _encode_progress(state)


def _decode_training_state(document: Mapping[str, Any]) -> TrainingState:
    return TrainingState(
        **decode_fields(document, _STATE_KEYS),
        loss_sum=document["loss"][0],
        loss_weight=document["loss"][1],
        history=_decode_history(document),
        stop_reason=_decode_stop_reason(document),
    )


def encode_digests(digests: Mapping[str, str]) -> dict[str, str]:
    """Return the result of `compute_data_digests` under its saved keys."""
    return {_DIGEST_KEYS[name]: digest for name, digest in digests.items()}


def encode_update(update: UpdateSummary) -> Document:
    """Return one element of the record's `updates`."""
    return encode_fields(update, _UPDATE_KEYS)


def encode_metadata(metadata: TrainingMetadata) -> Document:
    """Return the entries of `record` that format 1 defines."""
    record: Document = {
        "data": encode_digests(metadata.data_digests),
        "refit": metadata.options.refit,
        "chosen": metadata.settings_rationale,
    } | encode_summary(metadata.summary)
    if metadata.before_refit:
        record["before_refit"] = encode_summary(metadata.before_refit.summary) | dict(metadata.before_refit.evaluations)
    if metadata.format_1_calibration:
        record["evidence"] = {"calibration": metadata.format_1_calibration}
    if metadata.updates:
        record["updates"] = [encode_update(update) for update in metadata.updates]
    return record


def decode_metadata(record: Mapping[str, Any]) -> TrainingMetadata:
    """Return the metadata in a format-1 `record`."""
    before_refit, digests = None, record.get("data", {})
    if "before_refit" in record:
        first_run = record["before_refit"]
        evaluations = {split: first_run[split] for split in ("valid", "test") if split in first_run}
        before_refit = BeforeRefit(_decode_summary(first_run), evaluations)
    return TrainingMetadata(
        is_finished="progress" not in record,
        options=RunOptions(refit=record.get("refit", False)),
        data_digests=decode_fields(digests, _DIGEST_KEYS) if digests else {},
        settings_rationale=record.get("chosen", ""),
        summary=_decode_summary(record),
        before_refit=before_refit,
        updates=tuple(UpdateSummary(**decode_fields(entry, _UPDATE_KEYS)) for entry in record.get("updates", ())),
        format_1_calibration=record.get("evidence", {}).get("calibration"),
    )


def decode_manifest(document: Mapping[str, Any]) -> Manifest:
    """Return the manifest in a format-1 `model.json`."""
    record = document["record"]
    return Manifest(
        settings=Settings().with_overrides(document["settings"]),
        columns=document["columns"],
        files=document["files"],
        metadata=decode_metadata(record),
        training_state=_decode_training_state(record["progress"]) if "progress" in record else None,
    )
