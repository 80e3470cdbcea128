#include <stdint.h>
enum { H = 32, W = 120 };
void kernel(const uint8_t (*restrict in)[W], int32_t (*restrict sums)[W]) {
    for (int x = 0; x < W; x++) sums[0][x] = 0;
    for (int y = 0; y < H; y++) {
        int run = 0;
        for (int x = 0; x < W; x++) sums[y + 1][x] = sums[y][x] + (run += in[y][x]);
    }
}
