"""Lets a hot plate with cold edges cool, in f32 and in f64, and compares the two."""

import argparse
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kjit

TILE = 16
RATE = 0.2  # diffusivity × time step ÷ spacing²; stable up to 0.25

SOURCE = """
template <int TILE>
__global__ void diffuse(const T* now, T* next, int height, int width, T rate) {
    auto& tile = kjit::shared().tile;
    int top = blockIdx.y * TILE - 1, left = blockIdx.x * TILE - 1;
    for (int i = threadIdx.y * TILE + threadIdx.x; i < (TILE + 2) * (TILE + 2); i += TILE * TILE) {
        int y = top + i / (TILE + 2), x = left + i % (TILE + 2);
        bool on_plate = y >= 0 && y < height && x >= 0 && x < width;
        tile[y - top][x - left] = on_plate ? now[y * width + x] : 0;
    }
    __syncthreads();
    int y = threadIdx.y + 1, x = threadIdx.x + 1;
    T around = tile[y - 1][x] + tile[y + 1][x] + tile[y][x - 1] + tile[y][x + 1];
    if (top + y < height && left + x < width)
        next[(top + y) * width + left + x] = tile[y][x] + rate * (around - 4 * tile[y][x]);
}
"""


def solve(client: kjit.Client, start: NDArray[Any], steps: int) -> NDArray[Any]:
    height, width = start.shape
    diffuse = client.kernel(
        SOURCE,
        f"diffuse<{TILE}>",
        type=start.dtype,
        shared=[{"name": "tile", "type": "T", "shape": [TILE + 2, TILE + 2]}],
        threads=(width, height),
        block=(TILE, TILE),
    )
    even, odd = client.buffer(start), client.zeros(start.shape, start.dtype)
    there = diffuse.step(even, odd, height, width, RATE)
    back = diffuse.step(odd, even, height, width, RATE)
    if steps >= 2:
        client.job(steps=[there, back], repeat=steps // 2).post()
    if steps % 2:
        diffuse.post(even, odd, height, width, RATE)
    return (odd if steps % 2 else even).read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=2, default=(1024, 1024), metavar="N")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--save", metavar="FILE", help="keep both plates in a .npz file")
    options = parser.parse_args()

    plates = {}
    with kjit.Client() as client:
        for dtype in "float32", "float64":
            began = time.perf_counter()
            plates[dtype] = solve(client, np.full(options.shape, 100, dtype), options.steps)
            seconds = time.perf_counter() - began
            print(f"{dtype}: mean {plates[dtype].mean():.6f} after {seconds:.3f} s")
    print(f"they differ by at most {abs(plates['float32'] - plates['float64']).max():.3g}")
    if options.save:
        np.savez(options.save, float32=plates["float32"], float64=plates["float64"])


if __name__ == "__main__":
    main()
