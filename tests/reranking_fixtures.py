"""A typed graph with a planted rule, for the second stage's tests."""

import numpy as np
from support import create_typed_graph


def create_pathway_graph(drugs=240, genes=80, diseases=160, held_out=120):
    """A drug binds one gene, and treats 60% of the diseases that are linked to it. Only `treats` is held out."""
    rng = np.random.default_rng(0)
    links = {(int(gene), disease) for disease in range(diseases) for gene in rng.choice(genes, 2, replace=False)}
    others = [("drug", drug, "binds", "gene", drug % genes) for drug in range(drugs)]
    others += [("gene", gene, "linked_to", "disease", disease) for gene, disease in sorted(links)]
    pairs = [(drug, disease) for gene, disease in sorted(links) for drug in range(gene, drugs, genes)]
    treats = [("drug", x, "treats", "disease", y) for x, y in rng.permutation(pairs)[: int(0.6 * len(pairs))].tolist()]
    splits = [others + treats[2 * held_out :], treats[:held_out], treats[held_out : 2 * held_out]]
    return create_typed_graph({"drug": drugs, "gene": genes, "disease": diseases}, splits)
