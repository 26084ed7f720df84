/* What Cython cannot say: a second, AVX2 build of the row loops, and a few instructions. */
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__)
#define OCC_FLATTEN __attribute__((flatten))
#else
#define OCC_FLATTEN
#endif

/* Clang's `flatten` reaches only one level of calls. */
#if defined(__clang__)
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

#if defined(__GNUC__) && defined(__x86_64__)
#include <emmintrin.h> /* SSE2, which every x86-64 processor has */
#define OCC_X86 1
#define OCC_AVX2 __attribute__((target("avx2")))
#define occ_has_avx2() __builtin_cpu_supports("avx2")
#else
#define OCC_X86 0
#define OCC_AVX2
#define occ_has_avx2() 0
#endif

/* core.pyx defines each pair as one call to the same loops, which `flatten` then compiles anew. */
static OCC_FLATTEN int occ_run_portable(void *job);
static OCC_FLATTEN OCC_AVX2 int occ_run_avx2(void *job);
static OCC_FLATTEN int occ_run_mixed_portable(void *mixed);
static OCC_FLATTEN OCC_AVX2 int occ_run_mixed_avx2(void *mixed);

/* Cython's min, max and conditional expression become branches, and then loops stay scalar. */
static inline int imin(int a, int b) { return a < b ? a : b; }
static inline int imax(int a, int b) { return a > b ? a : b; }
static inline float fmax_plain(float a, float b) { return a > b ? a : b; }
static inline int pick(int condition, int yes, int no) { return no ^ ((yes ^ no) & -!!condition); }

static inline void occ_prefetch(const char *start, int size) {
#if defined(__GNUC__)
    for (int line = 0; line < size; line += 64) __builtin_prefetch(start + line);
#endif
}

/* The rest take `x86` as false on the portable path, so that tests run what other processors do. */

/* A copy that bypasses the cache, and so need not first read the memory that it overwrites. */
static inline void occ_stream(char *to, const int *values, int count, int x86) {
    int i = 0;
#if OCC_X86
    if (x86 && (uintptr_t)to % 16 == 0)
        for (; i + 4 <= count; i += 4)
            _mm_stream_si128((__m128i *)to + i / 4, _mm_loadu_si128((const __m128i *)(values + i)));
#endif
    if (i < count) memcpy(to + 4 * i, values + i, 4 * (size_t)(count - i));
}

static inline void occ_stream_end(void) {
#if OCC_X86
    _mm_sfence();
#endif
}

/* An Arrow bitmap with a bit set for each value that is greater than `floor`, which is 0 or -1. */
static inline void occ_bitmap(uint8_t *to, const int *values, int count, int floor, int x86) {
    int i = 0;
#if OCC_X86
    for (; x86 && i + 16 <= count; i += 16) {
        const __m128i *v = (const __m128i *)(values + i);
        /* Narrowing saturates, which keeps each value on its side of the floor. */
        __m128i low = _mm_packs_epi32(_mm_loadu_si128(v), _mm_loadu_si128(v + 1));
        __m128i high = _mm_packs_epi32(_mm_loadu_si128(v + 2), _mm_loadu_si128(v + 3));
        __m128i set = _mm_cmpgt_epi8(_mm_packs_epi16(low, high), _mm_set1_epi8((char)floor));
        uint16_t bits = (uint16_t)_mm_movemask_epi8(set);
        memcpy(to + i / 8, &bits, 2);
    }
#endif
    for (; i < count; i += 8) {
        int bits = 0;
        for (int bit = 0; bit < imin(count - i, 8); bit++) bits |= (values[i + bit] > floor) << bit;
        to[i / 8] = (uint8_t)bits;
    }
}
