"""The commands that query a trained model."""

from dataclasses import asdict
from pathlib import Path

from torsor.cli.output import Flag, RepeatedText
from torsor.cli.query_options import (
    DEFAULT_QUERY_OPTIONS,
    DEFAULT_SCORING_OPTIONS,
    AnswerConditions,
    CandidateSource,
    ExcludedRelations,
    IncludeKnown,
    ModelPath,
    QueryOptions,
    ScoringOptions,
    parse_conditions,
    read_candidates,
    split_relation_names,
)


def predict(
    model: ModelPath,
    *,
    head: str | None = None,
    relation: str | None = None,
    tail: str | None = None,
    queries: Path | None = None,
    top: int = 10,
    include_known: IncludeKnown = False,
    candidates: CandidateSource = None,
    where: AnswerConditions = (),
    keep_unknown: Flag = False,
    reasons: Flag = False,
    exclude_relations: ExcludedRelations = (),
    scoring: ScoringOptions = DEFAULT_SCORING_OPTIONS,
    options: QueryOptions = DEFAULT_QUERY_OPTIONS,
) -> None:
    """Rank the answers for a missing head, relation or tail: give the other two, by label or by name.

    Parameters
    ----------
    queries
        A file of triples with ? in the open slot.
    top
        The number of answers for each query.
    keep_unknown
        Give a row of --queries that does not resolve a status, in place of stopping.
    reasons
        Add the strongest training path and the total evidence for each answer.
    """
    loaded = options.load_model(model, queries, candidates)
    slots = {"head": head, "relation": relation, "tail": tail}
    frames = loaded.stream(
        None if queries is None else options.reading.read_triples(queries),
        **slots,
        top=top,
        include_known=include_known,
        candidates=read_candidates(loaded, candidates),
        where=parse_conditions(where),
        keep_unknown=keep_unknown,
        reasons=reasons,
        exclude_relations=split_relation_names(loaded, exclude_relations),
        **asdict(scoring),
    )
    given = [role + suffix for role, text in slots.items() if text is not None for suffix in ("", "_name", "_type")]
    options.results.write_frames(frames, ["query", *given] if given else [])


def pairs(
    model: ModelPath,
    relation: str,
    *,
    heads: CandidateSource = None,
    tails: CandidateSource = None,
    where: RepeatedText = (),
    top: int = 100,
    include_known: IncludeKnown = False,
    reasons: Flag = False,
    exclude_relations: ExcludedRelations = (),
    scoring: ScoringOptions = DEFAULT_SCORING_OPTIONS,
    options: QueryOptions = DEFAULT_QUERY_OPTIONS,
) -> None:
    """Find the best new pairs of a whole relation. The size of the search is stated first.

    Parameters
    ----------
    where
        COLUMN=VALUE, for each side that has the column in the entity table; or head.COLUMN=VALUE, tail.COLUMN=VALUE.
    top
        The number of pairs.
    reasons
        Add the strongest training path and the total evidence for each pair.
    """
    loaded = options.load_model(model, heads, tails)
    frame = loaded.pairs(
        relation,
        heads=read_candidates(loaded, heads),
        tails=read_candidates(loaded, tails),
        where=parse_conditions(where),
        top=top,
        include_known=include_known,
        reasons=reasons,
        exclude_relations=split_relation_names(loaded, exclude_relations),
        **asdict(scoring),
    )
    options.results.write_frames([frame], ["relation", "relation_name"])


def query(
    model: ModelPath,
    pattern: str,
    *,
    select: str | None = None,
    top: int = 10,
    beam: int = 32,
    where: AnswerConditions = (),
    embedding_only: Flag = False,
    with_paths: Flag = False,
    options: QueryOptions = DEFAULT_QUERY_OPTIONS,
) -> None:
    """Answer a question with several conditions, from known and predicted triples.

    Parameters
    ----------
    pattern
        Triple patterns in SPARQL's style, such as '?drug binds ?gene . asthma associates ?gene', with UNION and MINUS.
    select
        The variable whose values are the answers. By default, the first.
    top
        The number of answers. Those that the graph already entails come first.
    beam
        The number of values of each variable from which missing edges are predicted.
    embedding_only
        Predict edges with the embedding even if the model has a reranker.
    with_paths
        Predict edges with the reranker, and fit one first if the model has none.
    """
    loaded = options.load_model(model)
    frame = loaded.query(
        pattern,
        select=select,
        top=top,
        beam=beam,
        where=parse_conditions(where),
        embedding_only=embedding_only,
        with_paths=with_paths,
    )
    options.results.write_frames([frame])


def score(
    model: ModelPath,
    triples: Path,
    *,
    keep_unknown: Flag = False,
    scoring: ScoringOptions = DEFAULT_SCORING_OPTIONS,
    options: QueryOptions = DEFAULT_QUERY_OPTIONS,
) -> None:
    """Score each triple of a file, in order, as an answer to (head, relation, ?). Higher is more plausible.

    Parameters
    ----------
    keep_unknown
        Give a row that does not resolve, or has the wrong types, a status in place of stopping.
    """
    loaded = options.load_model(model, triples)
    table = options.reading.read_triples(triples)
    options.results.write_frames([loaded.score(table, keep_unknown=keep_unknown, **asdict(scoring))])


def explain(
    model: ModelPath,
    head: str,
    relation: str,
    tail: str,
    *,
    top: int = 10,
    exclude_relations: RepeatedText = (),
    options: QueryOptions = DEFAULT_QUERY_OPTIONS,
) -> None:
    """Show the training paths that support a triple, the strongest first.

    Parameters
    ----------
    top
        The number of paths.
    exclude_relations
        Leave out the paths that use these relations. Repeat it, or separate relations with commas.
    """
    loaded = options.load_model(model)
    excluded = split_relation_names(loaded, exclude_relations)
    options.results.write_frames([loaded.explain(head, relation, tail, top=top, exclude_relations=excluded)], ["rule"])


def similar(
    model: ModelPath,
    entity: str,
    *,
    top: int = 10,
    candidates: str | None = None,
    where: RepeatedText = (),
    options: QueryOptions = DEFAULT_QUERY_OPTIONS,
) -> None:
    """List the nearest entities in the model's own geometry.

    Parameters
    ----------
    top
        The number of entities.
    candidates
        An entity type, or a file with one entity on each line. By default, the entity's own type.
    where
        Keep the entities whose entity table has COLUMN=VALUE. Repeat it for more columns, or for other accepted values.
    """
    loaded = options.load_model(model, candidates)
    names, conditions = read_candidates(loaded, candidates), parse_conditions(where)
    options.results.write_frames([loaded.similar(entity, top=top, candidates=names, where=conditions)])
