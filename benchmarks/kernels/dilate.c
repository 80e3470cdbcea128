#include <stdint.h>
enum { H = 28, W = 140 };
void kernel(const uint8_t (*restrict in)[W + 4], uint8_t (*restrict out)[W]) {
    for (int y = 0; y < H; y++)
        for (int x = 0; x < W; x++) {
            uint8_t most = 0;
            for (int a = 0; a < 5; a++)
                for (int b = 0; b < 5; b++) most = in[y + a][x + b] > most ? in[y + a][x + b] : most;
            out[y][x] = most;
        }
}
