"""The command-line options that give a model other triples for one command."""

__lazy_modules__ = ["torsor.inference.additions", "torsor.model"]

from dataclasses import asdict, dataclass
from pathlib import Path

from cyclopts import Parameter

from torsor.cli.reading_options import ReadOptions
from torsor.inference.additions import load_extra_facts
from torsor.model import Model, load


@Parameter(name="*", group="Unseen entities")
@dataclass(frozen=True, kw_only=True)
class ViewOptions:
    extra_facts: str | None = None
    """Add these triples and their new entities for this command. Rows of --entities are added even without a triple."""
    graph: str | None = None
    """Answer on this graph, which has the model's relations, in place of the model's own."""

    def load_model(self, path: Path, reading: ReadOptions | None = None) -> "Model":
        """Return the model in the directory `path`, or the view of it that these options and `reading` describe."""
        model, reading = load(path), reading or ReadOptions()
        if self.graph is not None:
            model = model.with_graph(reading.load_graph(self.graph))
        if self.extra_facts is not None or (self.graph is None and reading.entities not in (None, "none")):
            additions = load_extra_facts(model.graph.vocabulary, self.extra_facts, **asdict(reading))
            model = model.with_extra_facts(additions)
        return model
