/* The interface of a model that tensorweld has exported. Any number of threads may call these functions at once. */

#ifndef MODEL_H
#define MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* All exported libraries share these types, so one program can use several. */
#ifndef TW_VERSION
#define TW_VERSION 1
#define TW_MOST_AXES 16

typedef enum {
    TW_OK,
    TW_BAD_ARGUMENT, /* A null pointer, a wrong count or dtype, or a value that the model refuses. */
    TW_BAD_SHAPE,
    TW_BAD_INDEX,
    TW_BAD_WEIGHTS, /* The file is missing or damaged, or belongs to another library. */
    TW_OUT_OF_MEMORY,
    TW_UNSUPPORTED_PROCESSOR
} tw_status;

typedef enum {
    TW_BOOL, /* A byte that is 0 or 1. */
    TW_INT8, TW_INT16, TW_INT32, TW_INT64,
    TW_UINT8, TW_UINT16, TW_UINT32, TW_UINT64,
    TW_FLOAT16, TW_BFLOAT16, TW_FLOAT32, TW_FLOAT64,
    TW_COMPLEX64, TW_COMPLEX128
} tw_dtype;

/* An input or output. A size or a rank of -1 may differ from call to call. Names are UTF-8. */
typedef struct {
    const char *name;
    int32_t dtype;
    int32_t rank;
    int64_t shape[TW_MOST_AXES];
} tw_port;

/* Its elements lie in row-major order, without gaps. */
typedef struct {
    void *data;
    int32_t dtype;
    int32_t rank;
    int64_t shape[TW_MOST_AXES];
} tw_tensor;

typedef struct tw_model tw_model;
#endif

/* The TW_VERSION that the library was made with. */
int MODEL_version(void);

/* Each gives the number of ports, and their array unless `ports` is null. */
int MODEL_inputs(const tw_port **ports);
int MODEL_outputs(const tw_port **ports);

/* Reads and checks the weights, from a path in UTF-8. With 0 threads it takes the cores that the process may use. */
tw_status MODEL_create(const char *weights, int threads, tw_model **model);

/* No run of the model may be under way. Its outputs stay valid. */
void MODEL_destroy(tw_model *model);

/* The inputs are only read. The outputs are new, and are all empty after a failure. */
tw_status MODEL_run(tw_model *model, const tw_tensor *inputs, int input_count, tw_tensor *outputs, int output_count);

/* Frees the outputs of a run of this library. */
void MODEL_release(tw_tensor *outputs, int count);

/* The message of this thread's latest failure. */
const char *MODEL_error(void);

/* The instruction set whose code this processor runs, or null if the library has none for it. */
const char *MODEL_instruction_set(void);

#ifdef __cplusplus
}
#endif

#endif
