"""Small inputs, and plain views of a graph, for the tests of the data layer."""

import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np

TRIPLES = [
    ("aspirin", "treats", "migraine"),
    ("2,4-D", "causes", "Ménière disease"),
    ("ibuprofen", "treats", "migraine"),
    ("ibuprofen", "causes", "ulcer"),
]
PAIRS = [("ada", "bo"), ("bo", "cy"), ("cy", "di"), ("di", "ada"), ("ada", "cy"), ("bo", "eve")]
PAIR_TRIPLES = sorted((head, "related_to", tail) for head, tail in PAIRS)
RING = [(f"n{i}", f"r{i % 2}", f"n{(i + step) % 9}") for i in range(9) for step in (1, 2)]
GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="v" for="node" attr.name="labelV" attr.type="string"><default>Town</default></key>
<key id="n" for="node" attr.name="name" attr.type="string"/>
<key id="e" for="edge" attr.name="labelE" attr.type="string"><default>ROAD</default></key>
<graph edgedefault="directed"><node id="0"><data key="v">Port</data><data key="n">Hull</data></node>
<node id="1"><data key="n">York</data></node><edge id="e0" source="0" target="1"/></graph></graphml>"""


def get_triples(graph, split="train"):
    return graph.to_frame(graph.splits[split]).select("head", "relation", "tail").rows()


def get_contents(graph):
    """Return everything that two equal graphs must share."""
    weights = [None if graph.weights is None else graph.get_weights(split).tolist() for split in graph.splits]
    false_triples = {split: triples.tolist() for split, triples in graph.false_triples.items()}
    tables = graph.vocabulary.entities.rows(), graph.vocabulary.relations.rows()
    return tables, [part.tolist() for part in graph.splits.values()], weights, false_triples


def format_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def write_file(directory, name, content):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def create_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def create_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def compress_gzip(content):
    return gzip.compress(content.encode() if isinstance(content, str) else content, mtime=0)


def create_torch_file(value, container="legacy", protocol=2):
    if container == "zip":
        return create_zip({"archive/data.pkl": pickle.dumps(value, protocol), "archive/version": "3"})
    return b"".join(pickle.dumps(item, protocol) for item in (0x1950A86A20F9469CFC6C, 1001, {}, value, []))


def create_ogb_split(types=list, **changes):
    """Drug 0 treats disease 1 and drug 2 interacts with drug 0, in OGB's own numbering."""
    return {
        "head_type": types(["drug", "drug"]),
        "head": np.array([0, 2]),
        "relation": np.array([0, 1]),
        "tail_type": types(["disease", "drug"]),
        "tail": np.array([1, 0]),
        "head_neg": np.array([[1, 2], [0, 1]]),
        "tail_neg": np.array([[0, 0], [1, 2]]),
    } | changes


def create_ogb_files(split):
    """An OGB data set whose numbering is not alphabetical, and in which the label `a` has two types."""
    tables = {
        "raw/num-node-dict": "drug,disease\n3,2\n",
        "mapping/drug_entidx2name": "ent idx,ent name\n0,c\n1,a\n2,b\n",
        "mapping/disease_entidx2name": "ent idx,ent name\n0,z\n1,a\n",
        "mapping/relidx2relname": "rel idx,rel name\n0,treats\n1,interacts\n",
    }
    files = {f"biokg/{name}.csv.gz": compress_gzip(text) for name, text in tables.items()}
    return files | {f"biokg/split/random/{name}.pt": split for name in ("train", "valid", "test")}


def write_files(directory, files):
    return [write_file(directory, name, content) for name, content in files.items()]


def get_attributes(graph, column):
    return dict(graph.vocabulary.entities_with_attributes.select("label", column).drop_nulls().rows())
