// Classifies a drawing of a 0.
#include <algorithm>
#include <array>
#include <iostream>
#include <string_view>

#include "digits.h"

int main() {
    constexpr std::string_view drawing = "...##..."
                                         "..####.."
                                         "..#..#.."
                                         "..#..##."
                                         ".##..##."
                                         "..#..#.."
                                         "..####.."
                                         "...##...";
    alignas(DIGITS_ALIGNMENT) static std::array<uint8_t, DIGITS_WORKSPACE_BYTES> workspace;
    std::array<int8_t, DIGITS_INPUT0_ELEMENTS> pixels;
    std::array<int8_t, DIGITS_OUTPUT0_ELEMENTS> scores;
    std::transform(drawing.begin(), drawing.end(), pixels.begin(),
                   [](char pixel) { return digits_quantize_input0(pixel == '#'); });

    if (digits_run(pixels.data(), scores.data(), workspace.data()) != DIGITS_OK) return 1;

    auto best = std::max_element(scores.begin(), scores.end());
    std::cout << best - scores.begin() << ", with probability " << digits_dequantize_output0(*best) << '\n';
}
