/* What Cython cannot say: a second, AVX2 build of the row loops, and hints to the compiler. */
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__)
#define OCC_FLATTEN __attribute__((flatten))
#else
#define OCC_FLATTEN
#endif

#if defined(__GNUC__) && defined(__x86_64__)
#define OCC_AVX2 __attribute__((target("avx2")))
#define occ_has_avx2() __builtin_cpu_supports("avx2")
#include <emmintrin.h>
/* A copy that bypasses the cache, and so need not first read the memory that it overwrites. */
static inline void occ_stream(char *to, const int *values, int count) {
    int i = 0;
    if ((uintptr_t)to % 16 == 0)
        for (; i + 4 <= count; i += 4)
            _mm_stream_si128((__m128i *)(to + 4 * i), _mm_loadu_si128((const __m128i *)(values + i)));
    if (i < count) memcpy(to + 4 * i, values + i, 4 * (count - i));
}
#define occ_stream_end() _mm_sfence()
#else
#define OCC_AVX2
#define occ_has_avx2() 0
#define occ_stream(to, values, count) memcpy(to, values, 4 * (count))
#define occ_stream_end() ((void)0)
#endif

/* Clang's `flatten` reaches only one level of calls. */
#if defined(__clang__)
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

/* core.pyx defines both as one call to the same loops, which `flatten` then compiles anew. */
static OCC_FLATTEN int occ_run_portable(void *job);
static OCC_FLATTEN OCC_AVX2 int occ_run_avx2(void *job);

/* Cython's min, max and conditional expression become branches, and then loops stay scalar. */
static inline int imin(int a, int b) { return a < b ? a : b; }
static inline int imax(int a, int b) { return a > b ? a : b; }
static inline float fmax_plain(float a, float b) { return a > b ? a : b; }
static inline int pick(int condition, int yes, int no) { return no ^ ((yes ^ no) & -(condition != 0)); }

/* Times this, a word of eight 0-or-1 bytes has them as the bits of its top byte, first lowest. */
#if PY_BIG_ENDIAN
#define OCC_GATHER_BITS UINT64_C(0x8040201008040201)
#else
#define OCC_GATHER_BITS UINT64_C(0x0102040810204080)
#endif
