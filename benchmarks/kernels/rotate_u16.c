#include <stdint.h>
enum { H = 60, W = 80 };
void kernel(const uint16_t (*restrict in)[W], uint16_t (*restrict out)[H]) {
    for (int y = 0; y < W; y++)
        for (int x = 0; x < H; x++) out[y][x] = in[H - 1 - x][y];
}
