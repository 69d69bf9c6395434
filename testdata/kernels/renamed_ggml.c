/* Stands in for the base library of a fork, and passes all else on to the real one, which it is linked to.
   To qtool, q5_0 is then a type that it has never seen, and q5_1 is one with no decoder. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

enum { Q5_0 = 6, Q5_1 = 7 };

struct traits {
    const char *name;
    int64_t block_weights, interleave, block_bytes, is_quantized;
    void *to_float, *from_float_ref;
};

/* So that the linker keeps the real library. */
int ggml_blck_size(int type);
int (*const kept)(int) = ggml_blck_size;

const char *ggml_type_name(int type) {
    const char *(*real)(int) = dlsym(RTLD_NEXT, "ggml_type_name");
    return type == Q5_0 ? "Fork5" : type == Q5_1 ? "opaque" : real(type);
}

const struct traits *ggml_get_type_traits(int type) {
    const struct traits *(*real)(int) = dlsym(RTLD_NEXT, "ggml_get_type_traits");
    static struct traits opaque;
    if (type != Q5_1) return real(type);
    opaque = *real(type);
    opaque.to_float = 0;
    return &opaque;
}
