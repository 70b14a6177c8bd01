"""Parses a multi-hop pattern, and expands it into a union of tree-shaped branches."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyparsing as pp

from torsor.errors import InvalidArgumentError, LimitExceededError

MAX_TRIPLE_PATTERNS = 16
MAX_BRANCHES = 8
MAX_GROUPS = 16
MAX_CHARACTERS = 10_000

_VARIABLE = re.compile(r"\?(\w+)")


@dataclass(frozen=True)
class Variable:
    name: str


class TriplePattern(NamedTuple):
    head: Variable | str
    relation: str
    tail: Variable | str

    @property
    def variables(self) -> list[Variable]:
        return [term for term in (self.head, self.tail) if isinstance(term, Variable)]


@dataclass(frozen=True)
class Union:
    groups: Sequence["Group"]


@dataclass(frozen=True)
class Minus:
    group: "Group"


type Group = Sequence[TriplePattern | Union | Minus]


@dataclass(frozen=True)
class Branch:
    """A conjunction of `triples`. Each exclusion removes the values of its variable that match its branch."""

    triples: tuple[TriplePattern, ...] = ()
    exclusions: tuple[tuple[Variable, "Branch"], ...] = ()

    @property
    def variables(self) -> list[Variable]:
        """The distinct variables of `triples`, in order of appearance."""
        return list(dict.fromkeys(variable for triple in self.triples for variable in triple.variables))


@functools.cache
def _build_grammar() -> pp.ParserElement:
    variable = pp.Regex(_VARIABLE.pattern + r"(?![^\s.{}])").set_parse_action(lambda tokens: Variable(tokens[0][1:]))
    quoted = pp.MatchFirst(pp.QuotedString(mark, esc_char="\\") for mark in "\"'")
    # A bare name may contain full stops, as Freebase's relations do, but a final one separates two patterns.
    bare = pp.Regex(r"""(?!(?i:UNION|MINUS)\s*\{)(?![?"'.])[^\s{}]*[^\s{}.]""")
    name = (quoted | bare).set_name("a name")
    term = (variable | name).set_name("a variable or a name")
    triple = (term - name - term).set_parse_action(lambda tokens: [TriplePattern(*tokens)])
    group = pp.Forward()
    block = pp.Suppress("{") - group - pp.Suppress("}")
    union = pp.DelimitedList(block, pp.CaselessKeyword("UNION")).set_parse_action(lambda tokens: Union(list(tokens)))
    minus = (pp.CaselessKeyword("MINUS").suppress() + block).set_parse_action(lambda tokens: Minus(tokens[0]))
    element = (minus | union) + pp.Opt(".").suppress() | triple - (
        pp.Suppress(".") | pp.FollowedBy(pp.one_of("{ }") | pp.CaselessKeyword("MINUS") | pp.StringEnd())
    ).set_name("a full stop after head, relation and tail (put a name with spaces in quotes)")
    group <<= pp.Group(element.set_name("a triple pattern")[1, ...])
    return group.parse_with_tabs()


def parse_pattern(text: str) -> list[Branch]:
    """Return the branches of a pattern in SPARQL's style.

    Raises:
        InvalidArgumentError: The syntax is invalid, or a branch is not a tree.
        LimitExceededError: The pattern is too large.
    """
    _validate_size(len(text), MAX_CHARACTERS, "characters")
    _validate_size(text.count("{"), MAX_GROUPS, "opening braces")
    try:
        (group,) = _build_grammar().parse_string(text, parse_all=True)
    except pp.ParseBaseException as error:
        message = f"Invalid pattern at character {error.loc + 1}: {error.msg}, found {error.found or 'end of text'}."
        raise InvalidArgumentError(message) from None
    return _expand_pattern(group)


def convert_tuples(rows: Iterable[Sequence[str]], is_label: Callable[[str], bool]) -> list[Branch]:
    """Return the one branch of (head, relation, tail) tuples. Exceptions are those of `parse_pattern`.

    A head or tail of the form `?name` is a variable, unless `is_label` accepts it. No other text has a syntax.
    """

    def convert_term(text: str) -> Variable | str:
        return Variable(text[1:]) if _VARIABLE.fullmatch(text) and not is_label(text) else text

    return _expand_pattern([TriplePattern(convert_term(h), relation, convert_term(t)) for h, relation, t in rows])


def _validate_size(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise LimitExceededError(f"A pattern may have at most {limit:,} {unit}, got {count:,}.")


def _expand_pattern(group: Group) -> list[Branch]:
    _validate_size(_count_triples(group), MAX_TRIPLE_PATTERNS, "triple patterns")
    return [_validate_tree(branch) for branch in _expand_group(group)]


def _count_triples(group: Group) -> int:
    return sum(
        1
        if isinstance(element, TriplePattern)
        else sum(map(_count_triples, element.groups if isinstance(element, Union) else [element.group]))
        for element in group
    )


def _expand_group(group: Group) -> list[Branch]:
    """Distribute the conjunction over its unions. As in SPARQL, MINUS applies to what precedes it in its group."""
    branches = [Branch()]
    for element in group:
        if isinstance(element, Minus):
            excluded = [_validate_tree(branch) for branch in _expand_group(element.group)]
            branches = [functools.reduce(_add_exclusion, excluded, branch) for branch in branches]
            continue
        if isinstance(element, Union):
            alternatives = [branch for member in element.groups for branch in _expand_group(member)]
        else:
            alternatives = [Branch((element,))]
        _validate_size(len(branches) * len(alternatives), MAX_BRANCHES, "combinations of UNION alternatives")
        branches = [
            Branch(left.triples + right.triples, left.exclusions + right.exclusions)
            for left, right in itertools.product(branches, alternatives)
        ]
    return branches


def _add_exclusion(branch: Branch, excluded: Branch) -> Branch:
    shared = [variable for variable in excluded.variables if variable in branch.variables]
    if not shared:
        raise InvalidArgumentError("The pattern is disconnected: MINUS shares no variable with the patterns before it.")
    if len(shared) > 1:
        raise InvalidArgumentError(
            f"The pattern has a cycle: MINUS shares ?{shared[0].name} and ?{shared[1].name} with the patterns "
            "before it, and may share only one variable."
        )
    return Branch(branch.triples, (*branch.exclusions, (shared[0], excluded)))


def _validate_tree(branch: Branch) -> Branch:
    """Return `branch` if its triple patterns link its variables into one tree. Each named entity is a leaf."""
    components = {variable: {variable} for variable in branch.variables}
    for triple in branch.triples:
        if not triple.variables:
            raise InvalidArgumentError(f"The triple pattern {tuple(triple)} has no variable. Use `score` for a triple.")
        if len(triple.variables) == 2:
            head, tail = triple.variables
            if tail in components[head]:
                raise InvalidArgumentError(f"The pattern has a cycle through ?{head.name} and ?{tail.name}.")
            merged = components[head] | components[tail]
            components |= dict.fromkeys(merged, merged)
    first, *others = branch.variables
    for variable in others:
        if variable not in components[first]:
            raise InvalidArgumentError(
                f"The pattern is disconnected: no chain of variables links ?{first.name} to ?{variable.name}."
            )
    return branch
