/* Stands in for ggml's base library, and passes all but its products on to the real one, which it is linked to.
   Those of q5_0 come out too large, those of q4_1 abort, and those of q5_1 hang. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { Q4_1 = 3, Q5_0 = 6, Q5_1 = 7 };

/* A tensor starts with its type. */
int *ggml_scale(void *context, int *tensor, float factor);

int *ggml_mul_mat(void *context, int *weights, int *input) {
    int *(*real)(void *, int *, int *) = dlsym(RTLD_NEXT, "ggml_mul_mat");
    if (*weights == Q4_1) {
        fputs("a planted assertion failed\n", stderr);
        abort();
    }
    if (*weights == Q5_1) pause();
    int *product = real(context, weights, input);
    return *weights == Q5_0 ? ggml_scale(context, product, 1.05f) : product;
}
