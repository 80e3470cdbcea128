/* Runs two models on one picture, with no operating system and no libc, and prints their results on the UART. */
#include "digits.h"
#include "semihosting.h"
#include "strokes.h"

static const char picture[] =
    "  ##### "
    "     ## "
    "     #  "
    "  ##### "
    "   ###  "
    "   ##   "
    "   #    "
    "  ##    ";

/* The models never run at once, so they share a workspace. */
static _Alignas(DIGITS_ALIGNMENT) union {
    uint8_t digits[DIGITS_WORKSPACE_BYTES + 1], strokes[STROKES_WORKSPACE_BYTES + 1];
} workspace;

extern volatile uint32_t uart[]; /* a PL011, placed by the board's linker script */

static void print(const char *text) {
    enum { DATA = 0, FLAGS = 6, CONTROL = 12, FULL = 1 << 5, ENABLED_TO_SEND = 0x101 };
    uart[CONTROL] |= ENABLED_TO_SEND;
    for (; *text; text++) {
        while (uart[FLAGS] & FULL) {}
        uart[DATA] = (uint8_t)*text;
    }
}

static void print_number(int64_t number) {
    char text[24], *start = text + sizeof text;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    *--start = 0;
    do *--start = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) *--start = '-';
    *--start = ' ';
    print(start);
}

int main(void) {
    static int8_t pixels[DIGITS_INPUT0_ELEMENTS], scores[DIGITS_OUTPUT0_ELEMENTS];
    static float image[STROKES_INPUT0_ELEMENTS], strengths[STROKES_OUTPUT0_ELEMENTS];
    for (int i = 0; i < DIGITS_INPUT0_ELEMENTS; i++) {
        image[i] = picture[i] == '#';
        pixels[i] = digits_quantize_input0(image[i]);
    }
    if (digits_run(pixels, scores, &workspace) || strokes_run(image, strengths, &workspace)) return 1;

    int best = 0;
    print("scores:");
    for (int digit = 0; digit < DIGITS_OUTPUT0_ELEMENTS; digit++) {
        print_number(scores[digit]);
        if (scores[digit] > scores[best]) best = digit;
    }
    print("\ndigit:");
    print_number(best);
    print("\nupright and level edges, in thousandths:");
    for (int i = 0; i < STROKES_OUTPUT0_ELEMENTS; i++) print_number((int64_t)(strengths[i] * 1000 + 0.5f));
    print("\n");
    return 0;
}

/* start.S calls these two. Semihosting ends QEMU; on a board with no debugger, leave both out. */
void on_exit_status(int status) { semihosting_exit(status); }

void on_exception(uint64_t syndrome, uint64_t pc, uint64_t address) {
    print("exception: syndrome, pc and address are");
    print_number((int64_t)syndrome), print_number((int64_t)pc), print_number((int64_t)address);
    print("\n");
    semihosting_exit(2);
}
