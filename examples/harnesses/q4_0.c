/* A harness in C: a plain q4_0 product on the CPU. */

#include <math.h>
#include <time.h>

#include "protocol.h"

static float half_at(const uint8_t *bytes) {
    int exponent = bytes[1] >> 2 & 31, mantissa = (bytes[1] & 3) << 8 | bytes[0];
    float magnitude = exponent ? ldexpf(1024 + mantissa, exponent - 25) : ldexpf(mantissa, -24);
    return bytes[1] & 0x80 ? -magnitude : magnitude;
}

static float dot(const uint8_t *block, const float *input, size_t cols) {
    float sum = 0;
    for (size_t first = 0; first < cols; first += 32, block += 18) {
        float products = 0;
        for (int j = 0; j < 16; j++) {
            products += ((block[2 + j] & 15) - 8) * input[first + j] + ((block[2 + j] >> 4) - 8) * input[first + j + 16];
        }
        sum += half_at(block) * products;
    }
    return sum;
}

static void compute(const Case *c) {
    for (size_t token = 0; token < c->sets * c->tokens; token++) {
        for (size_t row = 0; row < c->rows; row++) {
            c->output[token * c->rows + row] = dot(c->weights + row * c->row_bytes, c->input + token * c->cols, c->cols);
        }
    }
}

static double now(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return time.tv_sec % 100000 * 1e6 + time.tv_nsec / 1e3;
}

static void measure(const Case *c, double *microseconds) {
    for (int i = 0; i < SAMPLES; i++) {
        double started = now(), rounds = 0;
        for (; now() - started < 2000; rounds++) compute(c);
        microseconds[i] = (now() - started) / rounds / c->sets;
    }
}

int main(int argc, char **argv) {
    printf("qtool device one CPU core\nqtool kind cpu\nqtool clock wall clock\n");
    return serve(argc, argv);
}
