"""Conversion of the RDF encoding of an OWL ontology to edges between its classes and individuals."""

import polars as pl

OWL = "http://www.w3.org/2002/07/owl#"
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
_SUBCLASS = f"{RDFS}subClassOf"
_CONJUNCTION_PREDICATES = (f"{OWL}intersectionOf", f"{RDF}first", f"{RDF}rest")


def convert_ontology(statements: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """Replace `A subClassOf (p some B)` with the edge `A p B`, and drop the statements that only encode OWL syntax.

    A restriction counts if it is a superclass or an equivalent class of A, alone or within an intersection.

    Args:
        statements: The columns `subject`, `predicate` and `object`. The label of a blank node starts with `_:`.

    Returns:
        The edges in the same columns, and a description of the conversion.
    """
    subject, predicate, value = pl.col("subject"), pl.col("predicate"), pl.col("object")
    is_declaration = (predicate == f"{RDF}type") & (
        value.str.starts_with(OWL) | value.is_in([f"{RDFS}Class", f"{RDFS}Datatype", f"{RDF}Property"])
    )
    is_syntax = is_declaration | predicate.str.starts_with(OWL) | predicate.is_in(_CONJUNCTION_PREDICATES)
    syntax_nodes = pl.concat(
        [
            statements.filter(is_syntax, subject.str.starts_with("_:"))["subject"],
            statements.filter(is_declaration, value.str.contains("(Property|Ontology)$"))["subject"],
            statements.filter(predicate == f"{OWL}onProperty")["object"],
        ]
    ).implode()
    kept = statements.filter(~is_declaration, ~subject.is_in(syntax_nodes), ~value.is_in(syntax_nodes))

    def select_pairs(*predicates: str) -> pl.DataFrame:
        return statements.filter(predicate.is_in(predicates)).select(node="subject", object="object")

    conjuncts = _find_conjuncts(statements)
    restrictions = select_pairs(f"{OWL}onProperty").rename({"object": "predicate"})
    restrictions = restrictions.join(select_pairs(f"{OWL}someValuesFrom", f"{OWL}hasValue"), on="node")
    is_named = ~predicate.str.starts_with("_:") & ~value.str.starts_with("_:")
    edges = conjuncts.join(restrictions.filter(is_named), on="node").select(statements.columns).unique()
    superclasses = conjuncts.filter(~pl.col("node").str.starts_with("_:"), pl.col("node") != f"{RDF}nil").select(
        "subject", predicate=pl.lit(_SUBCLASS), object="node"
    )
    derived = pl.concat([edges, superclasses.join(kept, on=kept.columns, how="anti")]).sort(statements.columns)
    description = (
        f"read as an ontology; existential restrictions read as edges: {len(edges):,}; "
        f"declarations and parts of class expressions skipped: {len(statements) - len(kept):,}"
    )
    return pl.concat([kept, derived]), description


def _find_conjuncts(statements: pl.DataFrame) -> pl.DataFrame:
    """Return the pairs of a named `subject` and a `node` of its anonymous superclass or equivalent class."""
    children: dict[str, list[str]] = {}
    for parent, _, child in statements.filter(pl.col("predicate").is_in(_CONJUNCTION_PREDICATES)).iter_rows():
        children.setdefault(parent, []).append(child)
    roots = statements.filter(
        pl.col("predicate").is_in([_SUBCLASS, f"{OWL}equivalentClass", f"{OWL}intersectionOf"]),
        ~pl.col("subject").str.starts_with("_:"),
        pl.col("object").str.starts_with("_:"),
    )
    pairs = set()
    stack = roots.select("subject", "object").rows()
    while stack:
        subject, node = pair = stack.pop()
        if pair not in pairs:
            pairs.add(pair)
            # In OWL's mapping to RDF, a class expression has one parent, so each is expanded once.
            stack += [(subject, child) for child in children.pop(node, ())] if node.startswith("_:") else []
    return pl.DataFrame(list(pairs), {"subject": pl.String, "node": pl.String}, orient="row")
