/* qtool's protocol for harnesses, version 1, for C and CUDA. docs/kernels.md describes it. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char op[32], format[32];
    size_t rows, cols, tokens, row_bytes, sets, copies;
    uint8_t *weights; /* [row], with every row */
    float *input;     /* [set][token][column] */
    float *output;    /* [set][token][row] */
} Case;

enum { SAMPLES = 9 };

/* The harness supplies these two. `measure` gives the microseconds for one set of inputs, SAMPLES times. */
static void compute(const Case *c);
static void measure(const Case *c, double *microseconds);

static FILE *open_in(const char *folder, const char *name, const char *mode) {
    char path[4200];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        exit(1);
    }
    return file;
}

static void read_file(const char *folder, const char *name, void *target, size_t bytes) {
    FILE *file = open_in(folder, name, "rb");
    if (!target || fread(target, 1, bytes, file) != bytes) {
        fprintf(stderr, "cannot read %s\n", name);
        exit(1);
    }
    fclose(file);
}

/* Reads the description, and returns how many rows weights.bin has. */
static size_t describe(const char *folder, Case *c) {
    FILE *file = open_in(folder, "case.txt", "r");
    char key[32], value[32];
    size_t distinct_rows = 0;
    while (fscanf(file, "%31s %31s%*[^\n]", key, value) == 2) {
        size_t number = strtoull(value, NULL, 10);
        if (!strcmp(key, "op")) strcpy(c->op, value);
        if (!strcmp(key, "format")) strcpy(c->format, value);
        if (!strcmp(key, "rows")) c->rows = number;
        if (!strcmp(key, "cols")) c->cols = number;
        if (!strcmp(key, "tokens")) c->tokens = number;
        if (!strcmp(key, "row_bytes")) c->row_bytes = number;
        if (!strcmp(key, "sets")) c->sets = number;
        if (!strcmp(key, "copies")) c->copies = number;
        if (!strcmp(key, "distinct_rows")) distinct_rows = number;
    }
    fclose(file);
    return distinct_rows;
}

/* For products of one matrix in q4_0. Returns 0 for any other case. */
static int answer(const char *folder, int is_timed) {
    Case c;
    memset(&c, 0, sizeof c);
    size_t distinct_rows = describe(folder, &c);
    if (strcmp(c.format, "q4_0") || (strcmp(c.op, "matvec") && strcmp(c.op, "matmul"))) return 0;

    size_t input_bytes = 4 * c.sets * c.tokens * c.cols, output_bytes = 4 * c.sets * c.tokens * c.rows;
    c.weights = (uint8_t *)malloc(c.rows * c.row_bytes);
    c.input = (float *)malloc(input_bytes);
    c.output = (float *)malloc(output_bytes);
    read_file(folder, "weights.bin", c.weights, distinct_rows * c.row_bytes);
    read_file(folder, "input.bin", c.input, input_bytes);
    for (size_t row = distinct_rows; row < c.rows; row++) {
        memcpy(c.weights + row * c.row_bytes, c.weights + row % distinct_rows * c.row_bytes, c.row_bytes);
    }

    if (is_timed) {
        double microseconds[SAMPLES];
        measure(&c, microseconds);
        printf("qtool times");
        for (int i = 0; i < SAMPLES; i++) printf(" %f", microseconds[i]);
        printf("\n");
    } else {
        compute(&c);
        FILE *file = open_in(folder, "output.bin", "wb");
        fwrite(c.output, 1, output_bytes, file);
        printf(fclose(file) ? "qtool failed cannot write output.bin\n" : "qtool done\n");
    }
    free(c.weights);
    free(c.input);
    free(c.output);
    return 1;
}

/* Answers qtool; or, given the folders of exported cases, runs those. */
static int serve(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (!answer(argv[i], 0)) fclose(open_in(argv[i], "unsupported.txt", "w"));
    }
    if (argc > 1) return 0;

    char request[8], folder[4096];
    printf("qtool ready 1\n");
    while (fflush(stdout) == 0 && scanf("%7s %4095[^\n]", request, folder) == 2) {
        if (!answer(folder, !strcmp(request, "time"))) printf("qtool unsupported it has only q4_0 products\n");
    }
    return 0;
}
