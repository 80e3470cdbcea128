/* Talks with a GGUF model that was compiled with --name model. Each line of input is a turn. See docs/language.md.
 * usage: chat [TEMPERATURE [MOST_TOKENS]]     A temperature of 0 always takes the likeliest token. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"
#include "tokenizer.h"

#ifdef MODEL_PARALLEL_WORKSPACE_BYTES
#include "edgec_pool.h"
#define WORKSPACE_BYTES MODEL_PARALLEL_WORKSPACE_BYTES
#define RUN(...) model_run_parallel(__VA_ARGS__, edgec_pool_parallel_for, pool)
static edgec_pool *pool;
#else
#define WORKSPACE_BYTES MODEL_WORKSPACE_BYTES
#define RUN model_run
#endif

#define LEAST_SHARE 0.05f /* of the likeliest token's chance, for another to be drawn at all */

static _Alignas(MODEL_ALIGNMENT) char workspace[WORKSPACE_BYTES];
static float logits[MODEL_OUTPUT0_BYTES / sizeof(float)];
static void *state;

static int feed(const int32_t *tokens, int count) {
    int status = MODEL_OK;
    for (int at = 0; at < count && status == MODEL_OK; at += MODEL_MAX_N)
        status = RUN(tokens + at, logits, count - at < MODEL_MAX_N ? count - at : MODEL_MAX_N, workspace, state);
    return status;
}

static int32_t sample(float temperature) {
    int32_t best = 0, words = COUNT(logits) < COUNT(TOKENS) ? COUNT(logits) : COUNT(TOKENS);
    for (int32_t n = 1; n < words; n++)
        if (logits[n] > logits[best]) best = n;
    if (temperature <= 0) return best;
    int32_t drawn = best;
    float total = 0, least = logits[best] + logf(LEAST_SHARE);
    for (int32_t n = 0; n < words; n++) {
        if (logits[n] < least) continue;
        float weight = expf((logits[n] - logits[best]) / temperature);
        total += weight;
        if ((float)rand() / (float)RAND_MAX * total < weight) drawn = n;
    }
    return drawn;
}

static int answer(const char *before, const char *line, float temperature, int most) {
    static int32_t tokens[sizeof OPENING + sizeof BETWEEN + MOST_BYTES + sizeof PROMPT];
    int count = encode_format(before, tokens);
    count += encode(line, (int)strcspn(line, "\r\n"), tokens + count);
    count += encode_format(PROMPT, tokens + count);
    int status = feed(tokens, count);
    for (int said = 0; status == MODEL_OK && said < most; said++) {
        int32_t token = sample(temperature);
        if (TOKENS[token].is_control) break;
        fwrite(TOKENS[token].text, 1, (size_t)TOKENS[token].length, stdout);
        fflush(stdout);
        status = feed(&token, 1);
    }
    putchar('\n');
    return status;
}

int main(int argc, char **argv) {
    static char line[MOST_BYTES];
    float temperature = argc > 1 ? strtof(argv[1], NULL) : 0.7f;
    int most = argc > 2 ? atoi(argv[2]) : 512;
    if (!(state = aligned_alloc(MODEL_ALIGNMENT, MODEL_STATE_BYTES))) return perror("chat"), 1;
#ifdef MODEL_PARALLEL_WORKSPACE_BYTES
    pool = edgec_pool_create(4);
#endif
    srand((unsigned)time(NULL));
    model_reset(state);
    for (const char *before = OPENING; fputs("> ", stderr), fgets(line, sizeof line, stdin);) {
        int status = answer(before, line, temperature, most);
        before = BETWEEN;
        if (status == MODEL_STATE_FULL) {
            fputs("(The context is full, so the conversation starts anew.)\n", stderr);
            model_reset(state);
            before = OPENING;
        } else if (status != MODEL_OK) {
            return fprintf(stderr, "chat: the model returned %d\n", status), 1;
        }
    }
    return 0;
}
