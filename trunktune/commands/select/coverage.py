"""Choose the points that best stand in for all the others, as greedy facility location does.

A point is covered as far as it is similar to the nearest chosen or labelled one. Each choice adds
the most weighted coverage. So it goes to the middle of a crowd that nothing covers yet, and never
to an outlier or to the near-copy of an earlier choice.
"""

import heapq
from collections.abc import Iterator

import numpy as np

MIN_NEIGHBOURS = 20
MAX_NEIGHBOURS = 500
SIMILARITIES_AT_ONCE = 2**23


def choose_covering(
    points: np.ndarray, weights: np.ndarray, labelled: np.ndarray, count: int
) -> list[int]:
    """Return the indices of `count` points, the most useful first. All rows have unit length."""
    count = min(count, len(points))
    # A choice can cover only its neighbours, so all choices together need enough of them.
    reach = min(max(MIN_NEIGHBOURS, len(points) // count), MAX_NEIGHBOURS, len(points))
    neighbours, similarities = _nearest(points, reach)
    blocks = _similarity_blocks(points, labelled)
    coverage = np.concatenate([block.max(axis=1, initial=0) for block in blocks])

    def gain_of(index: int) -> float:
        near = neighbours[index]
        return float(weights[near] @ np.maximum(similarities[index] - coverage[near], 0))

    # A gain never grows, so only the point on top of the heap needs to be measured again.
    heap = [(-gain_of(index), index) for index in range(len(points))]
    heapq.heapify(heap)
    chosen: list[int] = []
    while len(chosen) < count:
        _, index = heapq.heappop(heap)
        gain = gain_of(index)
        if heap and gain < -heap[0][0]:
            heapq.heappush(heap, (-gain, index))
            continue
        chosen.append(index)
        near = neighbours[index]
        coverage[near] = np.maximum(coverage[near], similarities[index])
    return chosen


def _nearest(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each point's most similar points, and those similarities."""
    indices = []
    similarities = []
    for block in _similarity_blocks(points, points):
        indices.append(np.argpartition(-block, count - 1, axis=1)[:, :count].astype(np.int32))
        similarities.append(np.take_along_axis(block, indices[-1], axis=1))
    return np.concatenate(indices), np.concatenate(similarities)


def _similarity_blocks(points: np.ndarray, others: np.ndarray) -> Iterator[np.ndarray]:
    rows = max(SIMILARITIES_AT_ONCE // max(len(others), 1), 1)
    for start in range(0, len(points), rows):
        yield points[start : start + rows] @ others.T
