"""Builds a small set of cases in which every pair of levels occurs."""

import itertools
import random
from typing import NamedTuple

_CANDIDATE_COUNT = 40


class Refusal(NamedTuple):
    """The product refuses a case that has one of the listed `levels` of each listed factor.

    Its error message matches the regular expression `message`.
    """

    levels: dict
    message: str


def find_refusals(case, refusals):
    """Returns the `refusals` that apply to `case`, which maps some or all factors to a level."""
    return [
        refusal
        for refusal in refusals
        if all(name in case and case[name] in levels for name, levels in refusal.levels.items())
    ]


def list_pairs(case):
    return list(itertools.combinations(case.items(), 2))


def list_supported_pairs(factors, refusals):
    """Returns each `((factor, level), (factor, level))` to which none of `refusals` applies."""
    items = [[(name, level) for level in levels] for name, levels in factors.items()]
    pairs = (p for both in itertools.combinations(items, 2) for p in itertools.product(*both))
    return [pair for pair in pairs if not find_refusals(dict(pair), refusals)]


def complete_case(levels, factors, refusals, order_levels=list):
    """Adds to `levels` the first level of each other factor that brings no further refusal."""
    case, expected_refusals = dict(levels), find_refusals(levels, refusals)
    for name in (name for name in factors if name not in levels):
        case[name] = next(
            level
            for level in order_levels(factors[name])
            if find_refusals(case | {name: level}, refusals) == expected_refusals
        )
    return {name: case[name] for name in factors}


def create_supported_cases(factors, refusals, initial_cases=(), seed=0):
    """Returns `initial_cases` and further cases that are not refused, which cover every pair.

    A refused case would exercise none of its other pairs, so none is used to cover them.
    """
    generator, cases = random.Random(seed), list(initial_cases)
    uncovered = dict.fromkeys(list_supported_pairs(factors, refusals))
    for pair in itertools.chain(*map(list_pairs, cases)):
        uncovered.pop(pair, None)

    def shuffle(levels):
        return generator.sample(levels, len(levels))

    while uncovered:
        candidates = [
            complete_case(dict(pair), factors, refusals, shuffle)
            for pair in generator.choices(list(uncovered), k=_CANDIDATE_COUNT)
        ]
        cases.append(max(candidates, key=lambda c: sum(p in uncovered for p in list_pairs(c))))
        for pair in list_pairs(cases[-1]):
            uncovered.pop(pair, None)
    return cases


def create_refused_cases(factors, refusals):
    """Returns a case for each combination of levels that one of `refusals` lists."""
    return [
        complete_case(dict(zip(refusal.levels, levels, strict=True)), factors, refusals)
        for refusal in refusals
        for levels in itertools.product(*refusal.levels.values())
    ]
