/* Says how close in meaning each sentence is to the first, with MiniLM as an exported library.

    tensorweld export model.onnx -o minilm
    cc examples/embed_sentences.c -Iminilm -Lminilm -lminilm -lm -Wl,-rpath,minilm -o embed
    ./embed minilm/minilm.weights vocab.txt "A cat sleeps." "The kitten is napping." "Rates rose again."

model.onnx and vocab.txt are those of Xenova/all-MiniLM-L6-v2 on huggingface.co. This small tokenizer knows the case and
the punctuation only of ASCII. */

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "minilm.h"

enum { MOST_WORDS = 32768, WORD_BYTES = 128, MOST_TOKENS = 256, WIDTH = 384 };

static char words[MOST_WORDS][WORD_BYTES];
static int word_count;

static void fail(const char *subject, const char *reason) {
    fprintf(stderr, "%s: %s\n", subject, reason);
    exit(1);
}

static void read_vocabulary(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) fail(path, "cannot be read");
    for (; word_count < MOST_WORDS && fgets(words[word_count], WORD_BYTES, file); word_count++)
        words[word_count][strcspn(words[word_count], "\r\n")] = 0;
    fclose(file);
}

static int64_t number_of(const char *word) {
    for (int at = 0; at < word_count; at++)
        if (!strcmp(words[at], word)) return at;
    return -1;
}

/* Takes the longest known piece each time. A word with an unknown piece is unknown as a whole. */
static int add_word(const char *word, int length, int64_t *tokens, int count) {
    int first = count;
    for (int start = 0, end; start < length && count < MOST_TOKENS - 1; start = end, count++) {
        for (end = length; end > start; end--) {
            char piece[WORD_BYTES];
            int wanted = snprintf(piece, sizeof piece, "%s%.*s", start ? "##" : "", end - start, word + start);
            if (wanted < WORD_BYTES && (tokens[count] = number_of(piece)) >= 0) break;
        }
        if (end == start) return tokens[first] = number_of("[UNK]"), first + 1;
    }
    return count;
}

static int tokenize(char *text, int64_t *tokens) {
    int count = 0;
    for (char *at = text; *at; at++) *at = tolower((unsigned char)*at);
    tokens[count++] = number_of("[CLS]");
    for (int length; *text; text += length) {
        for (length = 0; text[length] && !isspace((unsigned char)text[length]) && !ispunct((unsigned char)text[length]);)
            length++;
        length += !length;
        if (!isspace((unsigned char)*text)) count = add_word(text, length, tokens, count);
    }
    tokens[count++] = number_of("[SEP]");
    return count;
}

/* A unit vector in the direction of the mean of the sentence's tokens. */
static void embed(tw_model *model, char *sentence, float *vector) {
    int64_t ids[MOST_TOKENS], mask[MOST_TOKENS], types[MOST_TOKENS] = {0};
    int count = tokenize(sentence, ids);
    for (int at = 0; at < count; at++) mask[at] = 1;

    tw_tensor inputs[] = {{ids, TW_INT64, 2, {1, count}}, {mask, TW_INT64, 2, {1, count}}, {types, TW_INT64, 2, {1, count}}};
    tw_tensor output;
    if (minilm_run(model, inputs, 3, &output, 1) != TW_OK) fail(sentence, minilm_error());

    const float *hidden = output.data;
    float squares = 0;
    for (int feature = 0; feature < WIDTH; feature++) {
        vector[feature] = 0;
        for (int at = 0; at < count; at++) vector[feature] += hidden[at * WIDTH + feature];
        squares += vector[feature] * vector[feature];
    }
    for (int feature = 0; feature < WIDTH; feature++) vector[feature] /= sqrtf(squares);
    minilm_release(&output, 1);
}

int main(int count, char **arguments) {
    if (count < 5) fail("usage", "embed WEIGHTS VOCABULARY SENTENCE SENTENCE...");
    tw_model *model;
    if (minilm_create(arguments[1], 0, &model) != TW_OK) fail("the model", minilm_error());
    read_vocabulary(arguments[2]);

    float first[WIDTH], other[WIDTH];
    embed(model, arguments[3], first);
    for (int at = 4; at < count; at++) {
        float cosine = 0;
        embed(model, arguments[at], other);
        for (int feature = 0; feature < WIDTH; feature++) cosine += first[feature] * other[feature];
        printf("%.4f %s\n", cosine, arguments[at]);
    }
    minilm_destroy(model);
}
