/* Runs the library of test_programs.py on numbers that the test knows too, and prints what it gives. */

#include <stdio.h>

#include "layer.h"

enum { ROWS = 150, WIDTH = 70 };

int main(int count, char **arguments) {
    static float x[ROWS * WIDTH];
    static uint8_t codes[ROWS * WIDTH];
    int64_t picked[2] = {ROWS - 1, 0};
    for (int at = 0; at < ROWS * WIDTH; at++) x[at] = at % 17 / 16.0f, codes[at] = at * 7 % 256;
    tw_tensor inputs[] = {{x, TW_FLOAT32, 2, {ROWS, WIDTH}}, {codes, TW_UINT8, 2, {ROWS, WIDTH}}, {picked, TW_INT64, 1, {2}}};
    tw_tensor outputs[2];
    tw_model *model;

    int status = layer_create(count > 1 ? arguments[1] : "w\xc3\xa4g\xc3\xa9", 3, &model);
    if (status != TW_OK) return printf("%d %s\n", status, layer_error()), 0;
    printf("%s %d\n", layer_instruction_set(), layer_run(model, inputs, 3, outputs, 2));
    for (int at = 0; at < outputs[0].shape[0] * outputs[0].shape[1]; at++) printf("%.7g ", ((float *)outputs[0].data)[at]);
    printf("\n");
    for (int at = 0; at < outputs[1].shape[0] * outputs[1].shape[1]; at++) printf("%d ", ((int32_t *)outputs[1].data)[at]);
    layer_release(outputs, 2);

    picked[1] = ROWS;
    status = layer_run(model, inputs, 3, outputs, 2);
    printf("\n%d %s\n", status, layer_error());
    layer_destroy(model);
}
