# A study's counts, in one pass. Eight NumPy calls would each hand the GIL to the other threads.


def tally(const int[::1] before, const int[::1] after):
    """For waves on four SIMDs: the sum of `after`, the sum of its figures per SIMD when each is
    rounded up, and how many rose, fell and are 0.
    """
    cdef Py_ssize_t count = after.shape[0]
    cdef Py_ssize_t i, start
    cdef int total, rounded, rose, fell, zero
    cdef list sums = [0, 0, 0, 0, 0]
    if before.shape[0] != count:
        raise ValueError(f"{before.shape[0]} figures cannot be compared with {count}")
    for start in range(0, count, STREAMING_ROWS):  # so that 32 bits hold each sum
        total = rounded = rose = fell = zero = 0
        with nogil:
            for i in range(start, min(start + STREAMING_ROWS, count)):
                total += after[i]
                rounded += (after[i] + 3) >> 2
                rose += after[i] > before[i]
                fell += after[i] < before[i]
                zero += after[i] == 0
        sums = [x + y for x, y in zip(sums, (total, rounded, rose, fell, zero))]
    return sums
