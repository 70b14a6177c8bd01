"""Measures `Model.query` on sampled multi-hop queries: python benchmarks/multi_hop.py MODEL

Queries are sampled in the manner of BetaE (Ren and Leskovec, 2020): choose an answer uniformly, and follow random
edges of the full graph backwards from it. The model answers them with its test split removed. A *hard* answer needs a
test triple, and a query is kept if it has from 1 to 100 of them. Each hard answer is ranked among the entities that
are not answers; MRR is averaged within each query and then over queries. A *fully missing* answer has a solution of
test triples only, and none that uses a known triple.
"""

import argparse
import collections
import dataclasses
import functools
import random
import statistics
import time

import numpy as np

import torsor
from torsor.graph.queries import add_inverse_triples

# A structure lists the edges into a variable. Each is the structure of its source, and () is a named entity.
STRUCTURES = {
    "1p": ((),),
    "2p": (((),),),
    "3p": ((((),),),),
    "2i": ((), ()),
    "3i": ((), (), ()),
    "pi": (((),), ()),
    "ip": (((), ()),),
}
MAX_HARD_ANSWERS = 100
KNOWN, MISSING, MIXED = "known", "missing", "mixed"


class QuerySampler:
    """A query is an entity id, or a tuple of (directed relation, source query) edges into a variable."""

    def __init__(self, graph: torsor.Graph, seed: int) -> None:
        self.relation_count, self.rng = graph.vocabulary.n_relations, random.Random(seed)
        self.targets, self.sources = collections.defaultdict(list), collections.defaultdict(dict)
        for split, triples in graph.splits.items():
            for source, relation, target in add_inverse_triples(triples, self.relation_count).tolist():
                self.targets[source, relation].append((target, MISSING if split == "test" else KNOWN))
                self.sources[target].setdefault(relation, []).append(source)
        self.entities = list(self.sources)

    def sample_query(self, structure: tuple, entity: int, outgoing_relation: int | None = None):
        """Return a query that `entity` answers, or `None` if the sample repeats or reverses an edge."""
        if not structure:
            return entity
        edges = []
        for source_structure in structure:
            relation = self.rng.choice(list(self.sources[entity]))
            if (relation + self.relation_count) % (2 * self.relation_count) == outgoing_relation:
                return None
            source = self.sample_query(source_structure, self.rng.choice(self.sources[entity][relation]), relation)
            if source is None or (relation, source) in edges:
                return None
            edges.append((relation, source))
        return tuple(edges)

    def find_answers(self, query) -> dict[int, set[str]]:
        """Return, for each answer in the full graph, which kinds of edges its solutions consist of."""
        if isinstance(query, int):
            return {query: {""}}
        branches = []
        for relation, source_query in query:
            branches.append(collections.defaultdict(set))
            for source, kinds in self.find_answers(source_query).items():
                for target, kind in self.targets.get((source, relation), ()):
                    branches[-1][target] |= combine_kinds(kinds, {kind})
        answers = set.intersection(*map(set, branches))
        return {answer: functools.reduce(combine_kinds, (branch[answer] for branch in branches)) for answer in answers}


def combine_kinds(left: set[str], right: set[str]) -> set[str]:
    return {second if first in ("", second) else MIXED for first in left for second in right}


def convert_query(vocabulary, query: tuple, variable: str = "?x") -> list[tuple[str, str, str]]:
    """Return `query` as the tuples that `Model.query` takes."""
    triples = []
    for index, (relation, source) in enumerate(query):
        is_inverse, relation = divmod(relation, vocabulary.n_relations)
        term = vocabulary.entities["label"][source] if isinstance(source, int) else f"{variable}{index}"
        triples.append((term, vocabulary.relations["label"][relation], variable)[:: -1 if is_inverse else 1])
        triples += [] if isinstance(source, int) else convert_query(vocabulary, source, term)
    return triples


def measure_structure(model: torsor.Model, sampler: QuerySampler, name: str, query_count: int, options: dict) -> None:
    vocabulary, seen, hard_mrrs, missing_mrrs, seconds = model.graph.vocabulary, set(), [], [], []
    while len(hard_mrrs) < query_count:
        query = sampler.sample_query(STRUCTURES[name], sampler.rng.choice(sampler.entities))
        answers = {} if query is None or query in seen else sampler.find_answers(query)
        hard = [answer for answer, kinds in answers.items() if KNOWN not in kinds]
        if not 1 <= len(hard) <= MAX_HARD_ANSWERS:
            continue
        seen.add(query)
        start_time = time.perf_counter()
        result = model.query(convert_query(vocabulary, query), select="?x", top=vocabulary.n_entities, **options)
        seconds.append(time.perf_counter() - start_time)
        ids = vocabulary.entities["label"].search_sorted(result["answer"]).to_numpy()
        scores = np.zeros(vocabulary.n_entities)
        scores[ids] = result["score"]
        negatives = np.sort(np.delete(scores, list(answers)))
        # Ties, as among the entities that the query does not return, take the mean rank.
        lower_counts = sum(np.searchsorted(negatives, scores[hard], side) for side in ("left", "right")) / 2
        reciprocal_ranks = 1 / (1 + len(negatives) - lower_counts)
        hard_mrrs.append(reciprocal_ranks.mean())
        if any(is_missing := [answers[answer] == {MISSING} for answer in hard]):
            missing_mrrs.append(reciprocal_ranks[is_missing].mean())
    standard_error = statistics.stdev(hard_mrrs) / query_count**0.5
    missing = f"{np.mean(missing_mrrs):.3f} ({len(missing_mrrs)} queries)" if missing_mrrs else "no queries"
    print(
        f"{name}: MRR {np.mean(hard_mrrs):.3f} ± {standard_error:.3f}; fully missing {missing}; "
        f"median {1000 * statistics.median(seconds):.0f} ms",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="the directory of a model of an untyped graph")
    parser.add_argument("--queries", type=int, default=500, help="for each structure")
    parser.add_argument("--structures", nargs="+", choices=STRUCTURES, default=list(STRUCTURES))
    parser.add_argument("--beam", type=int, default=32)
    parser.add_argument("--embedding-only", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    state = torsor.load(arguments.model).state
    graph = state.embedding.graph
    if graph.vocabulary.typed or not len(graph.test):
        parser.error("the model's graph must be untyped and have a test split")
    embedding = dataclasses.replace(state.embedding, graph=dataclasses.replace(graph, test=graph.test[:0]))
    model, sampler = torsor.Model(dataclasses.replace(state, embedding=embedding)), QuerySampler(graph, arguments.seed)
    options = {"beam": arguments.beam, "embedding_only": arguments.embedding_only}
    for name in arguments.structures:
        measure_structure(model, sampler, name, arguments.queries, options)


if __name__ == "__main__":
    main()
