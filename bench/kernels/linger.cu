extern "C" __global__ void linger(long long cycles) {
    for (long long start = clock64(); threadIdx.x == 0 && clock64() - start < cycles;) {
    }
}
