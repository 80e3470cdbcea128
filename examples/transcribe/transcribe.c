/* Prints the tokens of up to 30 seconds of English speech, with Whisper's two stock files. See docs/sizes.md.
 * usage: transcribe < CLIP.raw     The clip is 16-bit samples of one channel, 16000 a second. */
#include <math.h>
#include <stdio.h>

#include "decoder.h"
#include "encoder.h"

enum { SAMPLES = 480000, WINDOW = 400, HOP = 160, FRAMES = SAMPLES / HOP, BINS = WINDOW / 2 + 1, BANDS = 80 };
enum { VOCABULARY = 51865, END = 50257, START = 50258, ENGLISH = 50259, TRANSCRIBE = 50359, NO_TIMES = 50363 };

static _Alignas(ENCODER_ALIGNMENT) union {
    char encoder[ENCODER_WORKSPACE_BYTES], decoder[DECODER_WORKSPACE_BYTES];
} workspace;
static _Alignas(DECODER_ALIGNMENT) char state[DECODER_STATE_BYTES];
static float features[BANDS * FRAMES], heard[ENCODER_OUTPUT0_BYTES / sizeof(float)];
static float logits[DECODER_OUTPUT0_BYTES / sizeof(float)];
static int16_t clip[SAMPLES];

/* The frequency at an edge of a band, on Slaney's mel scale up to 8 kHz. */
static double edge(int number) {
    double step = log(6.4) / 27, mel = number * (15 + log(8) / step) / (BANDS + 1);
    return mel < 15 ? mel * 200 / 3 : 1000 * exp(step * (mel - 15));
}

static void log_mel(int length) {
    static double cosine[WINDOW], weights[BANDS][BINS];
    for (int i = 0; i < WINDOW; i++) cosine[i] = cos(2 * acos(-1) * i / WINDOW);
    for (int band = 0; band < BANDS; band++) {
        double low = edge(band), peak = edge(band + 1), high = edge(band + 2);
        for (int bin = 0; bin < BINS; bin++) {
            double hertz = bin * 16000.0 / WINDOW;
            double height = fmin((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            weights[band][bin] = fmax(height, 0) * 2 / (high - low);
        }
    }
    float loudest = -10;
    for (int frame = 0; frame < FRAMES; frame++) {
        double windowed[WINDOW], energy[BANDS] = {0};
        int first = frame * HOP - WINDOW / 2;
        for (int i = 0; i < WINDOW; i++) {
            int at = first + i < 0 ? -first - i : first + i;
            windowed[i] = clip[at < SAMPLES ? at : 2 * SAMPLES - 2 - at] * (1 - cosine[i]) / 65536;
        }
        for (int bin = 0; bin < BINS && first < length; bin++) {
            double real = 0, imaginary = 0;
            for (int i = 0; i < WINDOW; i++) {
                real += windowed[i] * cosine[i * bin % WINDOW];
                imaginary += windowed[i] * cosine[(i * bin + WINDOW / 4) % WINDOW];
            }
            for (int band = 0; band < BANDS; band++)
                energy[band] += weights[band][bin] * (real * real + imaginary * imaginary);
        }
        for (int band = 0; band < BANDS; band++)
            loudest = fmaxf(loudest, features[band * FRAMES + frame] = (float)log10(fmax(energy[band], 1e-10)));
    }
    for (int i = 0; i < BANDS * FRAMES; i++) features[i] = (fmaxf(features[i], loudest - 8) + 4) / 4;
}

int main(void) {
    log_mel((int)fread(clip, sizeof *clip, SAMPLES, stdin));
    int status = encoder_run(features, heard, &workspace), count = 4;
    int64_t tokens[] = {START, ENGLISH, TRANSCRIBE, NO_TIMES};
    decoder_reset(state);
    for (uint8_t has_past = 0; status == DECODER_OK; has_past = 1, count = 1) {
        if ((status = decoder_run(tokens, heard, &has_past, logits, count, &workspace, state)) != DECODER_OK) break;
        const float *last = logits + (count - 1) * VOCABULARY;
        tokens[0] = 0;
        for (int token = 1; token <= END; token++)
            if (last[token] > last[tokens[0]]) tokens[0] = token;
        if (tokens[0] == END) return 0;
        printf("%d\n", (int)tokens[0]);
    }
    fprintf(stderr, status == DECODER_STATE_FULL ? "The transcript is too long.\n" : "A call failed.\n");
    return 1;
}
