# The result of a scalar call.

cdef enum:
    DEFAULT_COLUMNS = (1 << LAUNCHABLE + 1) - 1
    ALL_COLUMNS = (1 << OUTPUT_COUNT) - 1

cdef dict COLUMN_INDEX = {name: index for index, name in enumerate(OUTPUTS)}
cdef tuple COLUMN_KINDS = tuple([column.kind for column in OUTPUTS.values()])


@cython.final
@cython.no_gc
cdef class Occupancy:
    """One kernel's result. Each output column is an attribute, with None for null."""

    cdef Kernel kernel
    cdef bint relaxed
    cdef uint32_t filled
    cdef int given[INPUT_COUNT]
    cdef int values[OUTPUT_COUNT]

    def __init__(self):
        raise TypeError("call occsweep.occupancy() to get an Occupancy")

    cdef bint fill(self, uint32_t wanted) noexcept:
        """Run the bulk stages on a block of one row. Returns whether its range is reversed."""
        cdef Job job
        cdef Rows r
        cdef Block b
        cdef int column
        job.model, job.wanted, job.relaxed = &self.kernel.model, wanted, self.relaxed
        r.count = 1
        for column in range(INPUT_COUNT):
            job.inputs[column] = Input(NULL, 4, True, self.given[column])
            r.given[column] = &self.given[column]
        if compute(&job, &r, &b):
            return True
        for column in range(OUTPUT_COUNT):
            if wanted >> column & 1:
                self.values[column] = b.out[column][0]
        self.filled = wanted
        return False

    def __getattribute__(self, name):
        index = COLUMN_INDEX.get(name)
        if index is None or self.kernel is None:
            return PyObject_GenericGetAttr(self, name)
        cdef int column = index
        if not self.filled >> column & 1:
            self.fill(ALL_COLUMNS)
        cdef int value = self.values[column]
        kind = COLUMN_KINDS[column]
        if value == NONE:
            return None
        if kind == "int":
            return value
        return LABELS[name][value] if kind == "text" else value != 0

    def __dir__(self):
        return [*OUTPUTS, "as_dict"]

    def as_dict(self, columns="all"):
        """The outputs by name. `columns` is as in `evaluate`."""
        given = [name for i, name in enumerate(INPUTS) if self.given[i] != NONE]
        return {name: getattr(self, name) for name in choose_columns(columns, given)}

    def __eq__(self, other):
        return isinstance(other, Occupancy) and self.as_dict() == other.as_dict()

    def __hash__(self):
        return hash(tuple(self.as_dict().values()))

    def __reduce__(self):
        given = [None if value == NONE else value for value in self.given]
        return Kernel.one, (self.kernel, *given, self.relaxed)

    def __repr__(self):
        shown = ", ".join([f"{key}={value!r}" for key, value in self.as_dict(None).items()])
        return f"Occupancy({shown})"
