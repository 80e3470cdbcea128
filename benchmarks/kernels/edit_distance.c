#include <stdint.h>
enum { N = 64 };
static int least(int a, int b) { return a < b ? a : b; }
void kernel(const uint8_t *restrict a, const uint8_t *restrict b, int32_t (*restrict d)[N + 1]) {
    for (int i = 0; i <= N; i++) d[i][0] = i;
    for (int j = 0; j <= N; j++) d[0][j] = j;
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) d[i + 1][j + 1] = least(least(d[i][j + 1], d[i + 1][j]) + 1, d[i][j] + (a[i] != b[j]));
}
