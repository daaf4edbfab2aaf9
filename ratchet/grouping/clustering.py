"""Groups short texts, and names each group.

Hierarchical clustering of a sample finds the groups. Every other text then joins the nearest one, a batch at
a time, so memory does not grow with the number of vectors.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ratchet.grouping.words import FILLERS, whole_words
from ratchet.llm.embeddings import Vectors
from ratchet.llm.similarity import word_pieces
from ratchet.text import digest, shorten

Embed = Callable[[Sequence[str]], Vectors]
Labels = NDArray[np.intp]

SAMPLE = 2000
MOST_GROUPS = 60
_BATCH = 500
_NEARLY_AS_GOOD = 0.95  # the fewest groups whose silhouette reaches this share of the best one are chosen
_TITLE_TEXTS = 300
_MOST_FEATURES = 4000


class Group(NamedTuple):
    title: str
    texts: list[str]  # the most typical first


def group_texts(
    counts: Mapping[str, int],
    embed: Embed | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    least_similarity: float | None = None,
) -> list[Group]:
    """`counts` says how often each distinct text occurs. Without `embed`, texts are compared by wording.

    The number of groups is the one that separates the texts best. With `least_similarity`, it is as many as
    it takes for the texts of each to be that alike, and a text that is like no other stays alone.
    """
    texts = sorted(counts, key=digest)  # so the first few are a random sample, and always the same one
    few_stock_phrases = len(texts) < 4 or (len(texts) <= 20 and sum(counts.values()) >= 5 * len(texts))
    if len(texts) < 2 or (few_stock_phrases and least_similarity is None):
        return [Group(shorten(text, 60), [text]) for text in texts]
    # What only one text has cannot join it to another, but it does make it less like the others.
    embed = embed or _wording_vectors(texts[:SAMPLE], fewest=2 if least_similarity is None else 1)

    def batch(start: int) -> Vectors:
        vectors = _unit(embed(texts[start : start + _BATCH]))
        progress(start + len(vectors), len(texts))
        return vectors

    progress(0, len(texts))
    sample = np.concatenate([batch(start) for start in range(0, min(SAMPLE, len(texts)), _BATCH)])
    labels = _best_separated(sample) if least_similarity is None else _alike(sample, least_similarity)
    centres = _unit(np.stack([sample[labels == label].mean(axis=0) for label in range(labels.max() + 1)]))
    placed = [(int(label), float(row @ centres[label])) for label, row in zip(labels, sample, strict=True)]
    for start in range(SAMPLE, len(texts), _BATCH):
        similarity = batch(start) @ centres.T
        placed += zip(similarity.argmax(axis=1).tolist(), similarity.max(axis=1).tolist(), strict=True)
    members: dict[int | str, list[str]] = defaultdict(list)
    for (label, fit), text in sorted(zip(placed, texts, strict=True), key=lambda pair: -pair[0][1]):
        members[text if least_similarity and fit < least_similarity else label].append(text)
    groups = list(members.values())
    return list(map(Group, _titles(groups), groups))


def _wording_vectors(sample: Sequence[str], fewest: int) -> Embed:
    """TF-IDF over pieces of words, which needs no stemmer and no knowledge of the language."""
    counts = Counter(piece for text in sample for piece in word_pieces(text))
    common = sorted(counts, key=lambda piece: (-counts[piece], piece))[:_MOST_FEATURES]
    columns = {piece: n for n, piece in enumerate(piece for piece in common if counts[piece] >= fewest)}
    weights = np.log1p(len(sample) / np.array([counts[piece] for piece in columns], np.float32))

    def embed(texts: Sequence[str]) -> Vectors:
        vectors = np.zeros((len(texts), len(columns)), np.float32)
        for row, text in enumerate(texts):
            vectors[row, [columns[piece] for piece in word_pieces(text) if piece in columns]] = 1
        weighted: Vectors = vectors * weights
        return weighted

    return embed


def _unit(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    return scaled


def _cuts(
    distances: Vectors,
    method: Literal["ward", "average"],
    criterion: Literal["maxclust", "distance"],
    levels: Iterable[float],
) -> list[Labels]:
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    tree = linkage(squareform(distances, checks=False), method)
    return [fcluster(tree, level, criterion).astype(np.intp) - 1 for level in levels]


def _alike(vectors: Vectors, least_similarity: float) -> Labels:
    return _cuts(np.maximum(0, 1 - vectors @ vectors.T), "average", "distance", [1 - least_similarity])[0]


def _best_separated(vectors: Vectors) -> Labels:
    # Averaging each text with its nearest neighbours removes much of what is particular to its wording.
    similarity = vectors @ vectors.T
    neighbours = min(max(1, round(math.sqrt(len(vectors)) / 3)), 12)
    nearest = np.argpartition(-similarity, neighbours, axis=1)[:, :neighbours]
    smooth = _unit(np.stack([vectors[row].mean(axis=0) for row in nearest]))
    distances = np.sqrt(np.maximum(0, 2 - 2 * smooth @ smooth.T))
    cuts = _cuts(distances, "ward", "maxclust", range(2, min(MOST_GROUPS, len(vectors) // 2) + 1))
    scores = [_silhouette(similarity, cut) for cut in cuts]
    if max(scores) <= 0:
        return np.zeros(len(vectors), np.intp)
    return next(
        cut for cut, score in zip(cuts, scores, strict=True) if score >= _NEARLY_AS_GOOD * max(scores)
    )


def _silhouette(similarity: Vectors, labels: Labels) -> float:
    """How much nearer texts are to their own group than to the next, from -1 to 1, by cosine distance."""
    membership = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    sizes, sums, own = membership.sum(axis=0), similarity @ membership, (np.arange(len(labels)), labels)
    if len(sizes) < 2:
        return 0.0
    within = 1 - (sums[own] - similarity.diagonal()) / np.maximum(sizes[labels] - 1, 1)
    distances = 1 - sums / sizes
    distances[own] = np.inf
    between = distances.min(axis=1)
    scores = (between - within) / np.maximum(np.maximum(within, between), 1e-9)
    return float(np.where(sizes[labels] > 1, scores, 0).mean())


def _titles(groups: Sequence[Sequence[str]]) -> list[str]:
    """Up to three words or pairs of words that are common in a group and rare in the others."""
    shares = []
    for texts in groups:
        counts = Counter(term for text in texts[:_TITLE_TEXTS] for term in _terms(text))
        size = min(len(texts), _TITLE_TEXTS)
        shares.append({term: times / size for term, times in counts.items() if times > 1})
    overall: dict[str, float] = defaultdict(float)
    for term, share in (pair for group in shares for pair in group.items()):
        overall[term] += share
    titles = []
    for texts, group in zip(groups, shares, strict=True):
        weights = {t: share * math.sqrt(share / overall[t]) * len(t.split()) for t, share in group.items()}
        chosen: list[str] = []
        stems: set[str] = set()
        for term in sorted(weights, key=lambda term: (-weights[term], term)):
            own = {word.removesuffix("s")[:5] for word in term.split()}
            if len(chosen) < 3 and stems.isdisjoint(own) and weights[term] >= max(weights.values()) / 5:
                chosen.append(term)
                stems |= own
        title = ", ".join(chosen)
        titles.append(shorten(texts[0] if not title or title in titles else title, 60))
    return titles


def _terms(text: str) -> set[str]:
    words = whole_words(text)
    telling = {word for word in words if word not in FILLERS and len(word) > 1}
    return telling | {f"{one} {two}" for one, two in pairwise(words) if one in telling and two in telling}
