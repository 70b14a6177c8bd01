"""Derives the bundled `animals` graph from WordNet 3.0.

    apt-get install wordnet-base
    python scripts/make_animals.py /usr/share/wordnet/data.noun

Each kind of animal is linked to all its ancestors up to `animal` (kind_of), to the groups that it is a member of, such
as its genus (member_of), and to its parts (has_part).
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from torsor.graph import load_graph, split_graph, write_graph

ANIMAL_OFFSET = "00015388"
OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "src/torsor/graph/sources/animals"


@dataclass
class Concept:
    words: list[str]
    pointers: dict[str, list[str]]


def read_wordnet(path: Path) -> tuple[dict[str, Concept], str]:
    """Return the noun concepts by offset, and the licence at the top of the file. The format is in `man 5 wndb`."""
    concepts, licence = {}, []
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith(" "):
            licence.append(line.strip().partition(" ")[2])
            continue
        offset, _, _, word_count, *fields = line.partition(" | ")[0].split()
        end = 2 * int(word_count, 16)
        pointers = defaultdict(list)
        for symbol, target in zip(fields[end + 1 :: 4], fields[end + 2 :: 4], strict=True):
            pointers[symbol].append(target)
        concepts[offset] = Concept(fields[:end:2], pointers)
    return concepts, "\n".join(licence) + "\n"


def collect_animal_triples(concepts: dict[str, Concept]) -> list[tuple[str, str, str]]:
    @cache
    def find_reachable(offset: str, symbol: str) -> frozenset[str]:
        neighbours = concepts[offset].pointers[symbol]
        return frozenset(neighbours).union(*(find_reachable(neighbour, symbol) for neighbour in neighbours))

    animals = find_reachable(ANIMAL_OFFSET, "~") | {ANIMAL_OFFSET}
    triples = []
    for animal in sorted(animals):
        triples += [(animal, "kind_of", ancestor) for ancestor in find_reachable(animal, "@") & animals]
        triples += [(animal, "member_of", group) for group in concepts[animal].pointers["#m"]]
        triples += [(animal, "has_part", part) for part in concepts[animal].pointers["%p"]]
    return triples


def choose_labels(concepts: dict[str, Concept], triples: list[tuple[str, str, str]]) -> dict[str, str]:
    """Label each concept with its first word. If several share it, all but the one of highest degree get a number."""
    degrees = defaultdict(int)
    for head, _, tail in triples:
        degrees[head] += 1
        degrees[tail] += 1
    labels, word_counts = {}, defaultdict(int)
    for offset in sorted(degrees, key=lambda offset: (-degrees[offset], offset)):
        word = concepts[offset].words[0]
        word_counts[word] += 1
        labels[offset] = word if word_counts[word] == 1 else f"{word}_{word_counts[word]}"
    return labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nouns", type=Path, help="WordNet's data.noun")
    concepts, licence = read_wordnet(parser.parse_args().nouns)
    triples = collect_animal_triples(concepts)
    labels = choose_labels(concepts, triples)
    names = [{"id": label, "name": "|".join(concepts[o].words[:2]).replace("_", " ")} for o, label in labels.items()]
    graph = load_graph([(labels[head], relation, labels[tail]) for head, relation, tail in triples], entities=names)
    graph = split_graph(graph, fractions=(0.9, 0.05, 0.05), seed=0)
    write_graph(graph, OUTPUT_DIRECTORY, overwrite=True, compress=True)
    (OUTPUT_DIRECTORY / "LICENSE").write_text(licence, encoding="utf-8")
    print(graph, f"{sum(path.stat().st_size for path in OUTPUT_DIRECTORY.iterdir()):,} bytes")


if __name__ == "__main__":
    main()
