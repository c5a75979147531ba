"""Continued BPE the slow and obvious way, to check the compiled learner against."""

from collections import Counter, defaultdict
from itertools import pairwise


def learn_plainly(counts, base, allowed=lambda data: True, min_frequency=1, min_documents=1):
    """Yields merges as pairs of strings. The library segments; every pair is counted anew for every merge."""
    words = [(base.subtokens(word.encode()), count) for word, count in counts.items()]
    strings = list(base.tokens)
    while True:
        pairs, documents = Counter(), defaultdict(set)
        for number, (ids, count) in enumerate(words):
            for pair in pairwise(ids):
                pairs[pair] += count
                documents[pair].add(number % 5)
        known = set(strings)
        candidates = [
            (-count, left, right)
            for (left, right), count in pairs.items()
            if count >= min_frequency
            and len(documents[left, right]) >= min_documents
            and (joined := strings[left] + strings[right]) not in known
            and allowed(base.to_bytes(joined))
        ]
        if not candidates:
            return
        _, left, right = min(candidates)
        yield strings[left], strings[right]
        words = [(merged(ids, left, right, len(strings)), count) for ids, count in words]
        strings.append(strings[left] + strings[right])


def merged(ids, left, right, token):
    result = []
    for current in ids:
        if result and result[-1] == left and current == right:
            result[-1] = token
        else:
            result.append(current)
    return result
