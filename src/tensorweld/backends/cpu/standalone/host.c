/* The host of a standalone library: it loads the weights, checks each call, and finds the variant that serves it.

`tables.h` is written for each model, and `abi.h` from abi.py. MODEL stands for the library's name. */

#include "system.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "abi.h"
#include "interface.h"

enum { RANDOM_STATE = -1, MESSAGE_BYTES = 1024, PIECE_BYTES = 1 << 18 };

/* A byte from 1 to 8 in the message stands for that one of the error record's values. */
typedef struct {
    tw_status status;
    const char *message;
} Site;

/* `input` is the call's that it takes, or RANDOM_STATE. With `pinned`, its bytes must be those. */
typedef struct {
    int input, rank;
    const char *pinned;
    int64_t pinned_bytes;
} Parameter;

typedef struct {
    int dtype, rank;
} Result;

typedef struct {
    int64_t (*entry)(int64_t *context, int64_t *arguments, char **constants, int64_t *results);
    int parameter_count, constant_count;
    const Parameter *parameters;
    const int *constants; /* Positions among the file's arrays. */
    const Result *results;
    const Site *sites;
} Variant;

typedef struct {
    const char *name;
    int (*is_runnable)(void);
    int variant_count;
    const Variant *variants;
} InstructionSet;

#include "tables.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

struct tw_model {
    const InstructionSet *code;
    int threads;
    char *memory;
    char **constants; /* Those of each variant in turn. */
};

/* Errors */

static _Thread_local char message[MESSAGE_BYTES];

static void append(const char *format, ...) {
    size_t used = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - used, format, arguments);
    va_end(arguments);
}

#define FAIL(status, ...) (message[0] = 0, append(__VA_ARGS__), status)

static void append_shape(int rank, const int64_t *shape) {
    append("(");
    for (int axis = 0; axis < rank; axis++) {
        append(axis ? ", " : "");
        shape[axis] < 0 ? append("any") : append("%lld", (long long)shape[axis]);
    }
    append(")");
}

static tw_status failure_of(const Variant *variant, const int64_t *context) {
    const int64_t *values = context + CONTEXT_ERROR_VALUES;
    if (context[CONTEXT_STATUS] == RUN_SIZE_OVERFLOW) return FAIL(TW_OUT_OF_MEMORY, "a size overflows 64 bits");
    if (context[CONTEXT_STATUS] == RUN_OUT_OF_MEMORY)
        return FAIL(TW_OUT_OF_MEMORY, "cannot allocate %lld bytes", (long long)values[0]);
    const Site *site = &variant->sites[context[CONTEXT_ERROR_SITE]];
    message[0] = 0;
    for (const unsigned char *at = (const unsigned char *)site->message; *at; at++)
        *at <= 8 ? append("%lld", (long long)values[*at - 1]) : append("%c", *at);
    return site->status;
}

const char *MODEL_error(void) { return message; }

/* The thread pool */

static atomic_int started_threads;

static void reset_runtime(void) {
    tensorweld_pool_reset();
    tensorweld_allocator_reset();
    started_threads = 1;
}

static void after_fork(void) {
    reset_runtime();
    unlock();
}

/* A worker that the system refuses costs only speed. */
static void start_workers(int threads) {
    lock();
    if (!started_threads) {
        reset_runtime();
        prepare_process(after_fork);
    }
    while (started_threads < threads && start_thread(tensorweld_pool_worker, started_threads)) started_threads++;
    unlock();
}

/* Describing */

int MODEL_version(void) { return TW_VERSION; }

int MODEL_inputs(const tw_port **ports) {
    if (ports) *ports = input_ports;
    return INPUT_COUNT;
}

int MODEL_outputs(const tw_port **ports) {
    if (ports) *ports = output_ports;
    return OUTPUT_COUNT;
}

static const InstructionSet *best_code(void) {
    for (int at = 0; at < COUNT(instruction_sets); at++)
        if (instruction_sets[at].is_runnable()) return &instruction_sets[at];
    return NULL;
}

const char *MODEL_instruction_set(void) { return best_code() ? best_code()->name : NULL; }

/* Weights. The first array is the file's header. Each is padded to whole cache lines. */

static uint64_t checksum_of(const uint64_t *words, int64_t count, int64_t first) {
    uint64_t total = 0, factor = (2 * first + 1) * CHECKSUM_FACTOR;
    for (int64_t at = 0; at < count; at++, factor += 2 * CHECKSUM_FACTOR) total += (words[at] ^ words[at] >> 32) * factor;
    return total;
}

/* All of the file is checked. The arrays of other instruction sets only pass through `spare`. */
static int read_arrays(FILE *file, char **places, char *spare) {
    uint64_t checksum = 0;
    int64_t position = 0;
    for (int array = 0; array < COUNT(array_bytes); array++)
        for (int64_t done = 0, count; done < array_bytes[array]; done += count, position += count) {
            char *piece = places[array] ? places[array] + done : spare;
            count = array_bytes[array] - done < PIECE_BYTES ? array_bytes[array] - done : PIECE_BYTES;
            if (fread(piece, 1, count, file) != (size_t)count) return 0;
            checksum += checksum_of((const uint64_t *)piece, count / 8, position / 8);
        }
    return checksum == WEIGHTS_CHECKSUM && fgetc(file) == EOF;
}

static tw_status load(tw_model *model, FILE *file, char **places, const char *path) {
    const Variant *first = model->code->variants, *end = first + model->code->variant_count;
    int64_t bytes = PIECE_BYTES, constant_count = 0;
    for (const Variant *variant = first; variant < end; constant_count += variant++->constant_count)
        for (int at = 0; at < variant->constant_count; at++) places[variant->constants[at]] = (char *)model;
    for (int array = 0; array < COUNT(array_bytes); array++) bytes += places[array] ? array_bytes[array] : 0;
    char *next = model->memory = tensorweld_allocate(bytes, 0);
    char **constant = model->constants = calloc(constant_count + 1, sizeof(char *));
    if (!next || !constant) return FAIL(TW_OUT_OF_MEMORY, "cannot allocate %lld bytes of weights", (long long)bytes);
    for (int array = 0; array < COUNT(array_bytes); array++)
        if (places[array]) places[array] = next, next += array_bytes[array];
    for (const Variant *variant = first; variant < end; variant++)
        for (int at = 0; at < variant->constant_count; at++) *constant++ = places[variant->constants[at]];
    if (read_arrays(file, places, next)) return TW_OK;
    return FAIL(TW_BAD_WEIGHTS, "%s is damaged, or holds the weights of another export", path);
}

void MODEL_destroy(tw_model *model) {
    if (!model) return;
    tensorweld_release(model->memory);
    tensorweld_trim();
    free(model->constants);
    free(model);
}

tw_status MODEL_create(const char *weights, int threads, tw_model **created) {
    if (created) *created = NULL;
    if (!weights || !created || threads < 0)
        return FAIL(TW_BAD_ARGUMENT, "expected a path, a number of threads that is not negative, and a place for the model");
    if (!best_code()) return FAIL(TW_UNSUPPORTED_PROCESSOR, "this library needs a processor with AVX2 and FMA");
    FILE *file = open_file(weights);
    if (!file) return FAIL(TW_BAD_WEIGHTS, "cannot open %s: %s", weights, strerror(errno));
    tw_model *model = calloc(1, sizeof *model);
    char **places = calloc(COUNT(array_bytes), sizeof *places);
    tw_status status;
    if (model && places) {
        threads = threads ? threads : usable_cores();
        *model = (tw_model){best_code(), threads < MOST_THREADS ? threads : MOST_THREADS};
        start_workers(model->threads);
        status = load(model, file, places, weights);
    } else {
        status = FAIL(TW_OUT_OF_MEMORY, "cannot allocate a model");
    }
    fclose(file);
    free(places);
    if (status == TW_OK)
        *created = model;
    else if (model && model->code)
        MODEL_destroy(model);
    else
        free(model);
    return status;
}

/* Running */

/* -1 if a size is negative, or if no memory could hold it. */
static int64_t bytes_of(const tw_tensor *tensor) {
    int64_t bytes = dtype_bytes[tensor->dtype], nonzero = bytes;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t size = tensor->shape[axis];
        if (size < 0 || __builtin_mul_overflow(nonzero, size ? size : 1, &nonzero)) return -1;
        bytes *= size;
    }
    return bytes;
}

static tw_status check_input(const tw_tensor *input, const tw_port *port) {
    if (input->dtype != port->dtype)
        return FAIL(TW_BAD_ARGUMENT, "expected %s to have dtype %s", port->name, dtype_names[port->dtype]);
    if (input->rank < 0 || input->rank > TW_MOST_AXES || bytes_of(input) < 0)
        return FAIL(TW_BAD_SHAPE, "%s has a rank or a size that no tensor can have", port->name);
    int fits = port->rank < 0 || port->rank == input->rank;
    for (int axis = 0; fits && axis < port->rank; axis++)
        fits = port->shape[axis] < 0 || port->shape[axis] == input->shape[axis];
    if (!fits) {
        tw_status status = FAIL(TW_BAD_SHAPE, "expected %s to have shape ", port->name);
        append_shape(port->rank, port->shape), append(", got "), append_shape(input->rank, input->shape);
        return status;
    }
    if (bytes_of(input) && (!input->data || (uintptr_t)input->data % dtype_alignments[port->dtype]))
        return FAIL(TW_BAD_ARGUMENT, "the data of %s is null, or is not aligned for its dtype", port->name);
    return TW_OK;
}

/* Fills the entry point's records, unless the variant is for other ranks or values. */
static int bind_arguments(const Variant *variant, const tw_tensor *inputs, const tw_tensor *random, int64_t *record) {
    for (int at = 0; at < variant->parameter_count; at++, record += ARGUMENT_WORDS) {
        const Parameter *parameter = &variant->parameters[at];
        const tw_tensor *input = parameter->input == RANDOM_STATE ? random : &inputs[parameter->input];
        if (input->rank != parameter->rank) return 0;
        if (parameter->pinned && (bytes_of(input) != parameter->pinned_bytes ||
                                  memcmp(input->data, parameter->pinned, parameter->pinned_bytes)))
            return 0;
        record[ARGUMENT_DATA] = (intptr_t)input->data;
        record[ARGUMENT_SHAPE] = (intptr_t)input->shape;
    }
    return 1;
}

static void take_outputs(const Variant *variant, const int64_t *words, tw_tensor *outputs) {
    for (int at = 0; at < OUTPUT_COUNT; words += 1 + outputs[at++].rank) {
        outputs[at] = (tw_tensor){(void *)(intptr_t)words[0], variant->results[at].dtype, variant->results[at].rank};
        memcpy(outputs[at].shape, words + 1, sizeof *words * outputs[at].rank);
    }
}

tw_status MODEL_run(tw_model *model, const tw_tensor *inputs, int input_count, tw_tensor *outputs,
                             int output_count) {
    static atomic_llong calls;
    if (outputs && output_count > 0) memset(outputs, 0, sizeof *outputs * output_count);
    if (!model || input_count != INPUT_COUNT || output_count != OUTPUT_COUNT || (INPUT_COUNT && !inputs) || !outputs)
        return FAIL(TW_BAD_ARGUMENT, "expected a model, %d inputs and room for %d outputs", INPUT_COUNT, OUTPUT_COUNT);
    for (int at = 0; at < INPUT_COUNT; at++) {
        tw_status status = check_input(&inputs[at], &input_ports[at]);
        if (status != TW_OK) return status;
    }
    if (started_threads < model->threads) start_workers(model->threads); /* A forked child has none. */

    int64_t state[2] = {0}, arguments[(INPUT_COUNT + 1) * ARGUMENT_WORDS], results[OUTPUT_COUNT * (TW_MOST_AXES + 1) + 1];
    if (DRAWS) {
        state[1] = calls++;
        state[0] = (tensorweld_clock() ^ process_number() << 32 ^ time(NULL) ^ state[1] << 48) * CHECKSUM_FACTOR;
    }
    const tw_tensor random = {state, TW_INT64, 1, {2}};
    char **constants = model->constants;
    const Variant *variant = model->code->variants, *end = variant + model->code->variant_count;
    for (; variant < end; constants += variant++->constant_count) {
        if (!bind_arguments(variant, inputs, &random, arguments)) continue;
        int64_t context[CONTEXT_WORDS] = {[CONTEXT_THREADS] = model->threads, CONTEXT_FUNCTIONS};
        int64_t status = variant->entry(context, arguments, constants, results);
        if (status == RUN_OK) return take_outputs(variant, results, outputs), TW_OK;
        if (status != RUN_GUARD_FAILED) return failure_of(variant, context);
    }
    tw_status status = FAIL(TW_BAD_SHAPE, "the model cannot take these inputs together:");
    for (int at = 0; at < INPUT_COUNT; at++)
        append(at ? ", %s " : " %s ", input_ports[at].name), append_shape(inputs[at].rank, inputs[at].shape);
    return status;
}

void MODEL_release(tw_tensor *outputs, int count) {
    for (int at = 0; outputs && at < count; at++) {
        if (outputs[at].data) tensorweld_release(outputs[at].data);
        outputs[at].data = NULL;
    }
}
