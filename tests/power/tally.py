"""The scenarios, how many cuts each should get, and the report of what they got."""

import math
from collections import Counter
from typing import NamedTuple

from disk import copy_image
from kinds import OVERWRITTEN

YOUNG, FORMAT_1, OLD = "young", "format 1", "old"
FIRST_START, LOAD, STOP = "first start", "load", "clean stop"
AFTER_STOP, AFTER_KILL, AFTER_CUT = "after stop", "after kill", "after cut"
PHASES = [FIRST_START, LOAD, STOP, AFTER_STOP, AFTER_KILL, AFTER_CUT]


class Scenario(NamedTuple):
    home: str
    phase: str

    def __str__(self):
        return f"{self.home}, {self.phase}"


# These are percentages. The first start creates a young journal and migrates one of format 1. An old journal
# gets few cuts, since all of it is read back after each.
SHARES = {
    Scenario(YOUNG, FIRST_START): 9,
    Scenario(YOUNG, LOAD): 40,
    Scenario(YOUNG, STOP): 6,
    Scenario(YOUNG, AFTER_STOP): 3,
    Scenario(YOUNG, AFTER_KILL): 8,
    Scenario(YOUNG, AFTER_CUT): 10,
    Scenario(FORMAT_1, FIRST_START): 9,
    Scenario(FORMAT_1, LOAD): 3,
    Scenario(FORMAT_1, AFTER_KILL): 2,
    Scenario(FORMAT_1, AFTER_CUT): 3,
    Scenario(OLD, LOAD): 4,
    Scenario(OLD, STOP): 1,
    Scenario(OLD, AFTER_KILL): 1,
    Scenario(OLD, AFTER_CUT): 1,
}


class Tally:
    def __init__(self, cuts, home_names, keep_folder):
        shares = {scenario: share for scenario, share in SHARES.items() if scenario.home in home_names}
        total = sum(shares.values())
        self.quotas = {scenario: math.ceil(cuts * share / total) for scenario, share in shares.items()}
        self.keep_folder = keep_folder
        self.keeps_images = keep_folder is not None
        self.by_scenario = Counter()
        self.overwritten = Counter()
        # A store that trusts sync_file_range fails one in five of these, so 30 find it even in a short run.
        self.most_overwritten = {YOUNG: max(30, cuts // 20), FORMAT_1: cuts // 100, OLD: cuts // 100}
        self.outcomes = []
        self.failures_without_cut = 0

    def wanted(self, scenario):
        return max(0, self.quotas.get(scenario, 0) - self.by_scenario[scenario])

    def wanted_of_home(self, home):
        return sum(self.wanted(scenario) for scenario in self.quotas if scenario.home == home)

    def wants_overwritten(self, home):
        """Cuts of this kind come on top of the quotas, since a daemon need never be in that state."""
        return self.overwritten[home] < self.most_overwritten[home]

    def add(self, cut, failure):
        if cut.kind.endswith(OVERWRITTEN):
            self.overwritten[cut.scenario.home] += 1
        else:
            self.by_scenario[cut.scenario] += 1
        self.outcomes.append(Outcome(cut.scenario, cut.kind, cut.write_back, failure is not None))
        if failure is None:
            return
        number = len(self.outcomes)
        print(
            f"BAD cut {number} ({cut.scenario}; {cut.kind}; written back: {cut.write_back}): {brief(failure)}"
        )
        if self.keeps_images:
            self.keep_folder.mkdir(parents=True, exist_ok=True)
            copy_image(cut.image, self.keep_folder / f"cut-{number}.img")

    def add_failure_without_cut(self, scenario, failure):
        self.failures_without_cut += 1
        print(f"BAD daemon ({scenario}): {brief(failure)}")

    def report(self):
        """Prints the tables, and returns whether the run passed."""
        self.print_table("kind", lambda outcome: outcome.kind)
        self.print_table("written back", lambda outcome: outcome.write_back)
        self.print_table("journal", lambda outcome: outcome.scenario.home)
        missed = [scenario for scenario in self.quotas if not self.by_scenario[scenario]]
        for scenario in missed:
            print(f"BAD run: no cut in the scenario {scenario}")
        bad = sum(outcome.is_bad for outcome in self.outcomes)
        failed = bad + self.failures_without_cut + len(missed)
        print(f"\n{len(self.outcomes) - bad} passed, {failed} failed")
        return failed == 0

    def print_table(self, title, row_of):
        rows = [[title, *PHASES, "all"]]
        for name in sorted({row_of(outcome) for outcome in self.outcomes}):
            in_row = [outcome for outcome in self.outcomes if row_of(outcome) == name]
            by_phase = [
                [outcome for outcome in in_row if outcome.scenario.phase == phase] for phase in PHASES
            ]
            rows.append([name, *map(cell, by_phase), cell(in_row)])
        width = max(len(row[0]) for row in rows)
        print()
        for name, *cells in rows:
            print(name.ljust(width), *(text.rjust(13) for text in cells))


class Outcome(NamedTuple):
    scenario: Scenario
    kind: str
    write_back: str
    is_bad: bool


def cell(outcomes):
    bad = sum(outcome.is_bad for outcome in outcomes)
    return f"{bad} bad of {len(outcomes)}" if bad else str(len(outcomes) or "-")


def brief(failure):
    return " ".join(str(failure).split())[:400]
