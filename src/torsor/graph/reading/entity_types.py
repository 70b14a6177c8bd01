"""Selection of one type for an entity that lists several."""

import re
from collections import Counter
from collections.abc import Mapping

import polars as pl

# The classes of Biolink Model 4.4 that have subclasses, by depth. Mixins, which cut across the hierarchy, come first.
_BIOLINK_LEVELS = (
    "Entity ActivityAndBehavior ChemicalEntityOrGeneOrGeneProduct ChemicalEntityOrProteinOrPolypeptide "
    "ChemicalOrDrugOrTreatment EpigenomicEntity GeneGroupingMixin GeneOrGeneProduct GeneOrGeneProductOrGeneFamily "
    "GeneProductIsoformMixin GeneProductMixin GenomicEntity MacromolecularMachineMixin Occurrent OntologyClass "
    "PathologicalEntityMixin PhysicalEssence PhysicalEssenceOrOccurrent SubjectOfInvestigation ThingWithTaxon",
    "NamedThing",
    "Activity AdministrativeEntity Attribute BiologicalEntity ChemicalEntity ClinicalEntity ExposureEvent "
    "InformationContentEntity PhysicalEntity PlanetaryEntity StudyResult",
    "BiologicalProcessOrActivity BiologicalSex ChemicalExposure ChemicalMixture ClinicalAttribute ClinicalIntervention "
    "DiseaseOrPhenotypicFeature EnvironmentalExposure GeographicLocation MolecularEntity OrganismAttribute "
    "OrganismalEntity Polypeptide Publication RegulatoryRegion SequenceVariant Study Transcript",
    # NucleicAcidEntity has no subclass now, but was the parent of Gene and Transcript in earlier versions.
    "AnatomicalEntity Article BiologicalProcess CellularOrganism ClinicalCourse DrugExposure IndividualOrganism "
    "MolecularMixture NucleicAcidEntity PhenotypicFeature PopulationOfIndividualOrganisms Protein RNAProduct",
    "Mammal NoncodingRNAProduct StudyPopulation",
)
_BIOLINK_DEPTHS = {name.lower(): depth for depth, names in enumerate(_BIOLINK_LEVELS) for name in names.split()}
_BIOLINK_CLASS = re.compile(r"biolink:\w+")


def select_types(values: pl.Series) -> pl.Series:
    """Reduce each `|`-separated list in `values` to its most specific Biolink class, or else to its first item."""
    lists = values.filter(values.str.contains_any(["|", ","])).unique()
    if lists.is_empty():
        return values
    selected = [_select_biolink_class(value) or next(iter(_split_list(value, r"\|")), None) for value in lists]
    return values.replace(lists, pl.Series(selected, dtype=pl.String))


def select_types_from_labels(values: pl.Series) -> pl.Series:
    """Reduce each unordered set of property graph labels in `values` to the label that the fewest nodes have."""
    node_counts: dict[str, int] = dict(values.drop_nulls().rename("labels").value_counts().iter_rows())
    # APOC writes `:Person:Actor`; Neo4j and Neptune write `Person;Actor`.
    label_sets = {value: _split_list(value, ":" if value.startswith(":") else "[;|]") for value in node_counts}
    label_counts: Counter[str] = Counter()
    for value, labels in label_sets.items():
        label_counts.update(dict.fromkeys(labels, node_counts[value]))
    selected: Mapping[str, str | None] = {
        value: _select_biolink_class(value) or min(labels, key=lambda label: (label_counts[label], label), default=None)
        for value, labels in label_sets.items()
    }
    return values.replace_strict(selected, default=None, return_dtype=pl.String)


def _split_list(value: str, separator: str) -> list[str]:
    return [item.strip() for item in re.split(separator, value) if item.strip()]


def _select_biolink_class(value: str) -> str | None:
    classes = _BIOLINK_CLASS.findall(value)
    if not classes and re.search(r"named[_ ]?thing", value, re.IGNORECASE):  # older KGX files have no prefix
        classes = _split_list(value, "[;|:]")

    def get_depth(name: str) -> int:
        return _BIOLINK_DEPTHS.get(re.sub(r"^biolink:|[_ ]", "", name).lower(), len(_BIOLINK_LEVELS))

    return max(sorted(classes), key=get_depth, default=None)
