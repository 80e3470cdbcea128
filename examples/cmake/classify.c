/* Classifies a drawing of a 7. */
#include <stdio.h>

#include "digits.h"

static const char drawing[] = "..#####."
                              ".....##."
                              ".....#.."
                              "..#####."
                              "..####.."
                              "...##..."
                              "...#...."
                              "..##....";

static _Alignas(DIGITS_ALIGNMENT) uint8_t workspace[DIGITS_WORKSPACE_BYTES];

int main(void) {
    int8_t pixels[DIGITS_INPUT0_ELEMENTS], scores[DIGITS_OUTPUT0_ELEMENTS];
    for (int i = 0; i < DIGITS_INPUT0_ELEMENTS; i++) pixels[i] = digits_quantize_input0(drawing[i] == '#');

    if (digits_run(pixels, scores, workspace) != DIGITS_OK) return 1;

    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT0_ELEMENTS; digit++)
        if (scores[digit] > scores[best]) best = digit;
    printf("%d, with probability %.2f\n", best, digits_dequantize_output0(scores[best]));
    return 0;
}
