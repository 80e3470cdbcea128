#include <stdint.h>
#include <stdlib.h>
enum { H = 30, W = 150 };
void kernel(const uint8_t (*restrict in)[W + 2], uint8_t (*restrict out)[W]) {
    for (int y = 0; y < H; y++)
        for (int x = 0; x < W; x++) {
            int right = in[y][x + 2] + 2 * in[y + 1][x + 2] + in[y + 2][x + 2];
            int left = in[y][x] + 2 * in[y + 1][x] + in[y + 2][x];
            int below = in[y + 2][x] + 2 * in[y + 2][x + 1] + in[y + 2][x + 2];
            int above = in[y][x] + 2 * in[y][x + 1] + in[y][x + 2];
            int strength = abs(right - left) + abs(below - above);
            out[y][x] = strength > 255 ? 255 : strength;
        }
}
