// A harness in CUDA: a plain q4_0 product, with a warp for each row and token.

#include <cuda_fp16.h>

#include "protocol.h"

enum { WARPS = 4, LAUNCHES = 200 };

static void check(cudaError_t status) {
    if (status != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(status));
        exit(1);
    }
}

__global__ void product(const uint8_t *weights, const float *input, float *output, size_t rows, size_t cols) {
    size_t row = (size_t)blockIdx.x * WARPS + threadIdx.y, token = blockIdx.y;
    if (row >= rows) return;
    float sum = 0;
    // Four threads share a block, and take four of its bytes each.
    for (size_t index = threadIdx.x / 4; index < cols / 32; index += 8) {
        const uint16_t *block = (const uint16_t *)(weights + (row * (cols / 32) + index) * 18);
        const float4 *x = (const float4 *)(input + token * cols + index * 32) + threadIdx.x % 4;
        uint32_t codes = block[1 + threadIdx.x % 4 * 2] | (uint32_t)block[2 + threadIdx.x % 4 * 2] << 16;
        auto level = [codes](int bit) { return (float)(codes >> bit & 15) - 8; };
        float4 low = x[0], high = x[4];
        float products = level(0) * low.x + level(8) * low.y + level(16) * low.z + level(24) * low.w;
        products += level(4) * high.x + level(12) * high.y + level(20) * high.z + level(28) * high.w;
        sum += __half2float(__ushort_as_half(block[0])) * products;
    }
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
    if (threadIdx.x == 0) output[token * rows + row] = sum;
}

// A case's operands on the card, with as many copies of the weights as qtool says will defeat its cache.
struct Operands {
    const Case *c;
    uint8_t *weights;
    float *input, *output;
    size_t weight_bytes, output_bytes;

    Operands(const Case *c) : c(c), weight_bytes(c->rows * c->row_bytes), output_bytes(4 * c->sets * c->tokens * c->rows) {
        size_t input_bytes = 4 * c->sets * c->tokens * c->cols;
        check(cudaMalloc(&weights, c->copies * weight_bytes));
        check(cudaMalloc(&input, input_bytes));
        check(cudaMalloc(&output, output_bytes));
        for (size_t copy = 0; copy < c->copies; copy++) {
            check(cudaMemcpy(weights + copy * weight_bytes, copy ? weights : c->weights, weight_bytes, cudaMemcpyDefault));
        }
        check(cudaMemcpy(input, c->input, input_bytes, cudaMemcpyDefault));
        // NaN, so that a result which is never written shows.
        check(cudaMemset(output, 0xff, output_bytes));
    }

    ~Operands() {
        cudaFree(weights);
        cudaFree(input);
        cudaFree(output);
    }

    void launch(size_t round) {
        dim3 grid((c->rows + WARPS - 1) / WARPS, c->sets * c->tokens);
        product<<<grid, dim3(32, WARPS)>>>(weights + round % c->copies * weight_bytes, input, output, c->rows, c->cols);
        check(cudaGetLastError());
    }
};

static void compute(const Case *c) {
    Operands operands(c);
    operands.launch(0);
    check(cudaMemcpy(c->output, operands.output, operands.output_bytes, cudaMemcpyDefault));
}

static void measure(const Case *c, double *microseconds) {
    Operands operands(c);
    cudaEvent_t start, end;
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&end));
    // An idle card needs up to 0.4 s of work to raise its clock, so the samples until then are not kept.
    float busy_ms = 0, ms;
    for (int kept = 0; kept < SAMPLES; busy_ms += ms) {
        check(cudaEventRecord(start));
        for (size_t round = 0; round < LAUNCHES; round++) operands.launch(round);
        check(cudaEventRecord(end));
        check(cudaEventSynchronize(end));
        check(cudaEventElapsedTime(&ms, start, end));
        if (busy_ms > 400) microseconds[kept++] = 1e3 * ms / LAUNCHES / c->sets;
    }
    cudaEventDestroy(start);
    cudaEventDestroy(end);
}

int main(int argc, char **argv) {
    cudaDeviceProp card;
    check(cudaGetDeviceProperties(&card, 0));
    printf("qtool device %s\nqtool backend cuda\nqtool clock CUDA events\n", card.name);
    return serve(argc, argv);
}
