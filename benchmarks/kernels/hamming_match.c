#include <stdint.h>
enum { N = 24, M = 40, WORDS = 4 };
void kernel(const uint64_t (*restrict a)[WORDS], const uint64_t (*restrict b)[WORDS], int32_t (*restrict d)[M]) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < M; j++) {
            int total = 0;
            for (int k = 0; k < WORDS; k++) total += __builtin_popcountll(a[i][k] ^ b[j][k]);
            d[i][j] = total;
        }
}
