"""The codec of format 2, which adds components, relation flags, run options and provenance to format 1."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torsor.storage import format_1
from torsor.storage.format_1 import Document, decode_fields, encode_fields
from torsor.storage.manifest import Manifest
from torsor.storage.metadata import Provenance, RerankingSummary, RunMarker, RunOptions, TrainingMetadata

# Each of these maps an internal name to its saved key.
_OPTION_KEYS = {"refit": "refit", "rerank": "rerank", "splitting": "splitting", "reading": "reading"}
_PROVENANCE_KEYS = {"torsor_version": "torsor", "jax_version": "jax", "device": "device"}
_RERANKING_KEYS = {
    "seconds": "seconds",
    "mrr": "mrr",
    "embedding_mrr": "embedding_mrr",
    "query_count": "queries",
    "is_improvement": "used",
    "skip_reason": "skipped",
}
_MARKER_KEYS = {"run_id": "run_id", "replaced_checksum": "replaces", "settings": "settings", "has_recipe": "recipe"}


def encode_metadata(metadata: TrainingMetadata) -> Document:
    """Return `metadata` as the manifest's `record`, which is also `Model.record`."""
    record = format_1.encode_metadata(metadata) | _encode_options(metadata.options)
    record |= {"run_id": metadata.run_id, "finished": metadata.is_finished}
    if metadata.reranking:
        record["reranking"] = encode_fields(metadata.reranking, _RERANKING_KEYS)
        if metadata.reranking.text_sources:
            record["reranking"]["text"] = list(metadata.reranking.text_sources)
    if provenance := metadata.provenance:
        command = None if provenance.command is None else list(provenance.command)
        record["provenance"] = encode_fields(provenance, _PROVENANCE_KEYS) | {"command": command}
    return record


def _encode_options(options: RunOptions) -> Document:
    return encode_fields(options, _OPTION_KEYS) | ({"text": dict(options.text)} if options.text else {})


def _decode_options(document: Mapping[str, Any]) -> RunOptions:
    return RunOptions(**decode_fields(document, _OPTION_KEYS), text=document.get("text", {}))


def _decode_reranking(document: Mapping[str, Any]) -> RerankingSummary:
    return RerankingSummary(**decode_fields(document, _RERANKING_KEYS), text_sources=tuple(document.get("text", ())))


def _decode_provenance(document: Mapping[str, Any]) -> Provenance:
    command = None if document["command"] is None else tuple(document["command"])
    return Provenance(**decode_fields(document, _PROVENANCE_KEYS), command=command)


def encode_manifest(manifest: Manifest) -> Document:
    """Return the content of `model.json`, without its `format` and `checksum`."""
    record = encode_metadata(manifest.metadata)
    if manifest.training_state:
        record["progress"] = format_1.encode_training_state(manifest.training_state)
    return {
        "settings": manifest.settings.to_dict(),
        "columns": manifest.columns,
        "files": manifest.files,
        "undirected_relations": manifest.undirected_relations,
        "held_out_relations": manifest.held_out_relations,
        "record": record,
    }


def decode_manifest(document: Mapping[str, Any]) -> Manifest:
    """Return the manifest in a format-2 `model.json`."""
    manifest, record = format_1.decode_manifest(document), document["record"]
    reranking, provenance = record.get("reranking"), record.get("provenance")
    metadata = replace(
        manifest.metadata,
        run_id=record["run_id"],
        is_finished=record["finished"],
        options=_decode_options(record),
        reranking=_decode_reranking(reranking) if reranking else None,
        provenance=_decode_provenance(provenance) if provenance else None,
    )
    return replace(
        manifest,
        metadata=metadata,
        undirected_relations=tuple(document["undirected_relations"]),
        held_out_relations=tuple(document["held_out_relations"]),
    )


def encode_marker(marker: RunMarker) -> Document:
    """Return the content of `checkpoint/run.json`, without its `format` and `checksum`."""
    return encode_fields(marker, _MARKER_KEYS) | _encode_options(marker.options)


def decode_marker(document: Mapping[str, Any]) -> RunMarker:
    """Return the marker in `checkpoint/run.json`."""
    options = _decode_options(document)
    return RunMarker(**decode_fields(document, _MARKER_KEYS), options=options)
