/* Text to tokens, over the tables that vocabulary.py writes. Neighbours are joined in the order in which the tokenizer
 * learnt to, which serves for byte pairs and for SentencePiece. Text is not cut into words first, so runs of spaces
 * may be divided otherwise than in training. */
#include <stdint.h>
#include <string.h>

#include "vocabulary.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
enum { MOST_BYTES = 8192 }; /* of a text */

/* The token that is spelt so, or -1. */
static int32_t find(const char *text, int length) {
    int low = 0, high = COUNT(BY_TEXT);
    while (low < high) {
        int middle = (low + high) / 2, own = TOKENS[BY_TEXT[middle]].length;
        int order = memcmp(TOKENS[BY_TEXT[middle]].text, text, (size_t)(own < length ? own : length));
        if (order < 0 || (order == 0 && own < length)) low = middle + 1;
        else high = middle;
    }
    if (low == COUNT(BY_TEXT)) return -1;
    int32_t found = BY_TEXT[low];
    return TOKENS[found].length == length && !memcmp(TOKENS[found].text, text, (size_t)length) ? found : -1;
}

static int rank_of(const char *text, int length) {
    int32_t token = find(text, length);
    return token < 0 ? UNMERGED : TOKENS[token].rank;
}

/* Plain text, in which nothing is a control token. Returns the count, which is at most `length`. */
static int encode(const char *text, int length, int32_t *tokens) {
    static int starts[MOST_BYTES + 1], ranks[MOST_BYTES]; /* of each piece, and of it joined with the next */
    int pieces = 0, count = 0;
    for (int at = 0; at < length; at++)
        if (!at || !MERGES_CHARACTERS || (text[at] & 0xc0) != 0x80) starts[pieces++] = at;
    starts[pieces] = length;
    for (int n = 0; n + 1 < pieces; n++) ranks[n] = rank_of(text + starts[n], starts[n + 2] - starts[n]);
    while (pieces > 1) {
        int best = 0;
        for (int n = 1; n + 1 < pieces; n++)
            if (ranks[n] < ranks[best]) best = n;
        if (ranks[best] == UNMERGED) break;
        memmove(starts + best + 1, starts + best + 2, (size_t)(pieces - best - 1) * sizeof *starts);
        memmove(ranks + best, ranks + best + 1, (size_t)(pieces - best - 2) * sizeof *ranks);
        pieces--;
        for (int n = best ? best - 1 : 0; n <= best && n + 1 < pieces; n++)
            ranks[n] = rank_of(text + starts[n], starts[n + 2] - starts[n]);
    }
    for (int n = 0; n < pieces; n++) {
        if ((tokens[count] = find(text + starts[n], starts[n + 1] - starts[n])) >= 0) count++;
        else
            for (int at = starts[n]; at < starts[n + 1]; at++) count += (tokens[count] = find(text + at, 1)) >= 0;
    }
    return count;
}

/* A part of the chat's format, which does hold control tokens. */
static int encode_format(const char *text, int32_t *tokens) {
    int count = 0, plain = 0;
    for (;;) {
        int32_t special = -1;
        for (int n = 0; n < COUNT(SPECIAL); n++) {
            int length = TOKENS[SPECIAL[n]].length;
            if (!strncmp(text + plain, TOKENS[SPECIAL[n]].text, (size_t)length) &&
                (special < 0 || length > TOKENS[special].length))
                special = SPECIAL[n];
        }
        if (special < 0 && text[plain]) {
            plain++;
            continue;
        }
        count += encode(text, plain, tokens + count);
        if (special < 0) return count;
        tokens[count++] = special;
        text += plain + TOKENS[special].length;
        plain = 0;
    }
}
