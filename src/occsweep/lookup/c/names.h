#ifndef OCCSWEEP_NAMES_1
#define OCCSWEEP_NAMES_1
/* A way to spell a stem, which is a target's name without the suffixes for its modes. */
typedef struct occsweep_spelling {
    const char *text, *stem;
} occsweep_spelling;

/* What follows `start` in `text`, whatever its letter case and spaces; null if it starts
 * otherwise. `start` is in lower case and has no spaces. */
static inline const char *occsweep_after(const char *text, const char *start) {
    for (;; text++, start++) {
        while (*text == ' ') text++;
        if (!*start) return text;
        if ((*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text) != *start) return 0;
    }
}

/* A bit for each mode that `tail` states; -1 if it is null or holds anything unknown. */
static inline int occsweep_modes(const char *tail) {
    static const struct { const char *text; int mode; } suffixes[] = {
        {"-w32", 32}, {"-w64", 64}, /* a wave size is its own bit */
        {"-cu", 1}, {"-dvgpr16", 2}, {"-dvgpr32", 4}, {"-notrap", 8},
        {":sramecc+", 0}, {":sramecc-", 0}, {":xnack+", 0}, {":xnack-", 0}, {"graphics", 0},
        {0, 0},
    };
    int modes = 0;
    while (tail && *tail) {
        const char *rest = 0;
        int i;
        for (i = 0; suffixes[i].text && !rest; i++) {
            rest = occsweep_after(tail, suffixes[i].text);
            if (rest) modes |= suffixes[i].mode;
        }
        tail = rest;
    }
    return tail ? modes : -1;
}

/* `name` without the triple or the word of a brand that it starts with; null if there is none. */
static inline const char *occsweep_without_prefix(const char *name) {
    static const char *const prefixes[] = {
        "amdgcn-amd-amdhsa--", "amd", "instinct", "radeon", "(tm)", "pro", "ai", "rx", 0,
    };
    const char *rest = 0;
    int i;
    for (i = 0; prefixes[i] && !rest; i++) rest = occsweep_after(name, prefixes[i]);
    return rest;
}

/* Both lists end with an entry of nulls. */
static inline const occsweep_target *occsweep_search(
    const char *name, const occsweep_spelling *spellings, const occsweep_target *targets) {
    const occsweep_spelling *spelling;
    const occsweep_target *target;
    for (; name; name = occsweep_without_prefix(name)) {
        for (spelling = spellings; spelling->text; spelling++) {
            int asked = occsweep_modes(occsweep_after(name, spelling->text));
            if (asked < 0) continue;
            for (target = targets; target->name; target++) {
                int own = occsweep_modes(occsweep_after(target->name, spelling->stem));
                /* The default wave size is not in a target's name, but may be asked for. */
                if (asked == own || asked == (own | target->wave_size)) return target;
            }
        }
    }
    return 0;
}
#endif
