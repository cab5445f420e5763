// Thrust's algorithms, which run CUB's kernels, and a managed variable.
#include <cassert>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>

__managed__ int total;

__global__ void halve() { total /= 2; }

int main() {
    thrust::device_vector<int> numbers(10000);
    thrust::sequence(numbers.begin(), numbers.end());
    total = thrust::reduce(numbers.begin(), numbers.end());
    halve<<<1, 1>>>();
    assert(cudaDeviceSynchronize() == cudaSuccess && total == 24997500);
}
