#include <stdint.h>
enum { N = 2000 };
void kernel(const uint8_t (*restrict top)[4], const uint8_t (*restrict base)[3], uint8_t (*restrict out)[3]) {
    for (int i = 0; i < N; i++)
        for (int c = 0; c < 3; c++) out[i][c] = (top[i][c] * top[i][3] + base[i][c] * (255 - top[i][3]) + 255) >> 8;
}
