#include <stdint.h>
enum { N = 400, TAPS = 24 };
void kernel(const int16_t *restrict x, const int16_t *restrict c, int16_t *restrict y) {
    for (int i = 0; i < N; i++) {
        int total = 0;
        for (int k = 0; k < TAPS; k++) total += x[3 * i + k] * c[k];
        total = (total + 16384) >> 15;
        y[i] = total > 32767 ? 32767 : total < -32768 ? -32768 : total;
    }
}
