"""Chooses where to cut, so that each kind of call gets its share however rare it is."""

from collections import Counter

RANDOM_SHARE = 0.2
# A kind that was aimed at and did not come is tried again, but must not keep the others from their turn.
MISS_WEIGHT = 0.15


class Points:
    """Where to cut: calls as (kind, how many of it came before), and instants in seconds."""

    def __init__(self):
        self.calls = set()
        self.instants = []


class Plan:
    """Learns from each run of a scenario which calls it makes and how long it takes, and aims at those."""

    def __init__(self, rng):
        self.rng = rng
        self.call_counts = {}
        self.seconds = {}
        self.turns = Counter()
        self.turns_in_all = Counter()

    def choose(self, scenario, count):
        points = Points()
        call_counts = self.call_counts.get(scenario)
        if call_counts is None:
            return points
        chosen = Counter()
        for _ in range(count):
            if not call_counts or self.rng.random() < RANDOM_SHARE:
                points.instants.append(self.rng.uniform(0, self.seconds[scenario]))
                continue
            kinds = self.rng.sample(sorted(call_counts), len(call_counts))
            kind = min(kinds, key=lambda k: (self.turns[scenario, k] + chosen[k], self.turns_in_all[k]))
            chosen[kind] += 1
            points.calls.add((kind, self.rng.randrange(call_counts[kind])))
        points.instants.sort()
        return points

    def choose_crash_point(self, scenario):
        call_counts = self.call_counts.get(scenario)
        if not call_counts:
            return None
        kind = self.rng.choice(sorted(call_counts))
        return kind, self.rng.randrange(call_counts[kind])

    def is_new(self, scenario, kind):
        """Whether a scenario that has run before makes a call that none has made. It may never come again."""
        return scenario in self.call_counts and all(kind not in seen for seen in self.call_counts.values())

    def learn(self, scenario, points, call_counts, seconds, ran_to_its_end):
        for kind, earlier in points.calls:
            weight = 1 if earlier < call_counts[kind] else MISS_WEIGHT
            self.turns[scenario, kind] += weight
            self.turns_in_all[kind] += weight
        # A run that was ended early would teach it to aim at the beginning alone.
        if ran_to_its_end or scenario not in self.call_counts:
            self.call_counts.setdefault(scenario, {}).update(call_counts)
            self.seconds[scenario] = seconds
