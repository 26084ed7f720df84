# A study's counts, in one pass. Six NumPy calls would each hand the GIL to the other threads.


def tally(const int[::1] before, const int[::1] after):
    """The sum of `after`, and how many of its figures rose, fell and are 0."""
    cdef Py_ssize_t count = after.shape[0]
    cdef Py_ssize_t i, start
    cdef int total, rose, fell, zero
    cdef list sums = [0, 0, 0, 0]
    if before.shape[0] != count:
        raise ValueError(f"{before.shape[0]} figures cannot be compared with {count}")
    for start in range(0, count, STREAMING_ROWS):  # so that 32 bits hold each sum
        total = rose = fell = zero = 0
        for i in range(start, min(start + STREAMING_ROWS, count)):
            total += after[i]
            rose += after[i] > before[i]
            fell += after[i] < before[i]
            zero += after[i] == 0
        sums = [sums[0] + total, sums[1] + rose, sums[2] + fell, sums[3] + zero]
    return sums
