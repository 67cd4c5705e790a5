"""Exact k-means in one dimension.

The best clusters are runs of the sorted values. If each run costs a price on top of its squared
error, the best cuts for *any* number of runs are found in one pass. The least error is convex in
the number of runs, so some price gives k of them, and a few passes find it. The usual table of
k by n subproblems is never filled.
"""

cimport cython
from libc.math cimport fabs, frexp, ldexp
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

import numpy as np

cdef struct Sums:  # over the distinct values before some place, with their repeats
    double count, first, second

cdef struct Cuts:  # run r is from at[r] to at[r + 1]
    int* at
    int runs
    double error


cdef inline double error_of(const Sums* sums, int start, int stop) noexcept nogil:
    cdef double total = sums[stop].first - sums[start].first
    if stop == start + 1:  # exactly, or the rounding error of an outlier would drown the rest
        return 0
    return (sums[stop].second - sums[start].second
            - total * total / (sums[stop].count - sums[start].count))


@cython.final
cdef class Clustering:
    """Room to cluster one block at a time."""

    cdef int size  # how many values are distinct
    cdef int exponent  # the values are scaled by 2**-exponent, so that their squares are finite
    cdef double* distinct
    cdef Sums* sums
    cdef double* best  # the least cost of the values before each place
    cdef int* previous  # and where its last run begins
    cdef int* starts  # a queue of places to begin a last run
    cdef int* reigns  # and the first end for which each is the best
    cdef Cuts few, many, found
    cdef object memory

    def __init__(self, Py_ssize_t block):
        cdef double[:, ::1] reals = np.empty((5, block + 1))
        cdef int[:, ::1] places = np.empty((6, block + 1), np.intc)
        self.memory = reals, places
        self.distinct, self.best, self.sums = &reals[0, 0], &reals[1, 0], <Sums*>&reals[2, 0]
        self.previous, self.starts, self.reigns = &places[0, 0], &places[1, 0], &places[2, 0]
        self.few.at, self.many.at, self.found.at = &places[3, 0], &places[4, 0], &places[5, 0]

    cdef void tally(self, const double* ordered, int count) noexcept nogil:
        """Find the distinct values, and sum outwards from the median, which keeps sums small."""
        cdef Sums* sums = self.sums
        cdef int i, middle = 0, size = 0
        cdef double x, weight, scale, median
        for i in range(count):
            if not i or ordered[i] != ordered[i - 1]:
                self.distinct[size], sums[size].count = ordered[i], i
                size += 1
            if i == count // 2:
                middle = size - 1
        self.size, sums[size].count = size, count
        frexp(max(fabs(ordered[0]), fabs(ordered[count - 1]), 1e-300), &self.exponent)
        scale = ldexp(1, -self.exponent)
        median = self.distinct[middle] * scale
        sums[middle].first = sums[middle].second = 0
        for i in range(middle, size):
            x, weight = self.distinct[i] * scale - median, sums[i + 1].count - sums[i].count
            sums[i + 1].first = sums[i].first + weight * x
            sums[i + 1].second = sums[i].second + weight * x * x
        for i in range(middle - 1, -1, -1):
            x, weight = self.distinct[i] * scale - median, sums[i + 1].count - sums[i].count
            sums[i].first = sums[i + 1].first - weight * x
            sums[i].second = sums[i + 1].second - weight * x * x

    cdef inline bint beats(self, int later, int earlier, int stop) noexcept nogil:
        return (self.best[later] + error_of(self.sums, later, stop)
                <= self.best[earlier] + error_of(self.sums, earlier, stop))

    cdef void cut_at_price(self, double price) noexcept nogil:
        """Find the cheapest cuts. Once a later start beats an earlier one, it does so for good."""
        cdef int* starts = self.starts
        cdef int* reigns = self.reigns
        cdef int head = 0, tail = 0, size = self.size, place, rival, low, high, step
        self.best[0], starts[0], reigns[0] = 0, 0, 1
        for place in range(1, size + 1):
            while head < tail and reigns[head + 1] <= place:
                head += 1
            rival = self.previous[place] = starts[head]
            self.best[place] = self.best[rival] + error_of(self.sums, rival, place) + price
            if place == size:
                break
            low = place
            while tail >= head:
                rival, high = starts[tail], max(reigns[tail], place + 1)
                if not self.beats(place, rival, high):
                    low = high
                    break
                tail -= 1
            if tail >= head:  # the rival wins at `low`: gallop, then bisect, to where it loses
                step = 1
                while low + step <= size and not self.beats(place, rival, low + step):
                    low += step
                    step *= 2
                high = min(low + step, size + 1)
                while high - low > 1:
                    if self.beats(place, rival, (low + high) // 2):
                        high = (low + high) // 2
                    else:
                        low = (low + high) // 2
            if low < size:
                tail += 1
                starts[tail], reigns[tail] = place, low + 1
        self.trace_back()

    cdef void trace_back(self) noexcept nogil:
        cdef int place = self.size, runs = 0, r
        while place:
            place = self.previous[place]
            runs += 1
        self.found.runs, self.found.error, self.found.at[runs] = runs, 0, self.size
        for r in range(runs, 0, -1):
            self.found.at[r - 1] = self.previous[self.found.at[r]]
            self.found.error += error_of(self.sums, self.found.at[r - 1], self.found.at[r])

    cdef Cuts* cut(self, int k) noexcept nogil:
        """Return the best k runs, closing in from too few and too many."""
        cdef int i, guesses = 3
        cdef double price, ratio
        self.many.runs, self.many.error = self.size, 0
        for i in range(self.size + 1):
            self.many.at[i] = i
        if self.size <= k:
            return &self.many
        self.few.runs, self.few.error = 1, error_of(self.sums, 0, self.size)
        self.few.at[0], self.few.at[1] = 0, self.size
        # The error falls about as 1 / k**2, and so the price as 1 / k**3.
        price = 4 * self.few.error / k / k / k
        while True:
            self.cut_at_price(price)
            if self.found.runs == k:
                return &self.found
            ratio = <double>self.found.runs / k
            if self.few.runs < self.found.runs < k:
                self.few, self.found = self.found, self.few
            elif k < self.found.runs < self.many.runs:
                self.many, self.found = self.found, self.many
            elif guesses < 0:
                return self.splice(k)
            guesses -= 1
            if guesses >= 0:
                price *= ratio * ratio * ratio
            else:  # the price at which both cost the same
                price = (self.few.error - self.many.error) / (self.many.runs - self.few.runs)

    cdef Cuts* splice(self, int k) noexcept nogil:
        """Join the head of `many` to the tail of `few`, where a run of one lies within a run of
        the other. If both are the best at one price, so is the result.
        """
        cdef int gained = k - self.few.runs, r = 1
        while self.many.at[r + gained] > self.few.at[r]:
            r += 1
        memcpy(&self.many.at[r + gained], &self.few.at[r], (self.few.runs + 1 - r) * sizeof(int))
        self.many.runs = k
        return &self.many

    cdef double mean(self, int start, int stop) noexcept nogil:
        cdef double scale = ldexp(1, -self.exponent), base = self.distinct[start] * scale, total = 0
        cdef double weight
        cdef int i
        if stop == start + 1:
            return self.distinct[start]
        for i in range(start + 1, stop):
            weight = self.sums[i + 1].count - self.sums[i].count
            total += weight * (self.distinct[i] * scale - base)
        return ldexp(base + total / (self.sums[stop].count - self.sums[start].count), self.exponent)


def cluster(const double[::1] values, const double[::1] ordered, Py_ssize_t block,
            double[:, ::1] means, uint8_t[::1] indices):
    """Cluster each block of finite values, given also with each block sorted.

    A row of `means`, whose length is a power of two, gets a block's means in ascending order.
    """
    cdef Clustering work = Clustering(block)
    cdef double least[256]
    cdef double infinity = float("inf")
    cdef int k = means.shape[1], r, step
    cdef Py_ssize_t b, i, stop
    cdef Cuts* cuts
    assert k <= 256
    with nogil:
        for b in range(means.shape[0]):
            stop = min((b + 1) * block, values.shape[0])
            work.tally(&ordered[b * block], stop - b * block)
            cuts = work.cut(k)
            for r in range(k):
                least[r] = work.distinct[cuts.at[r]] if r < cuts.runs else infinity
            for r in range(cuts.runs):
                means[b, r] = work.mean(cuts.at[r], cuts.at[r + 1])
            for i in range(b * block, stop):
                r, step = 0, k // 2
                while step:
                    r += step * (least[r + step] <= values[i])
                    step //= 2
                indices[i] = r
