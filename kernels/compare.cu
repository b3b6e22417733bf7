// Checks a buffer against a repeating tile without copying it off the device.

typedef unsigned long long u64;

__device__ inline u64 bits_at(const void *elements, u64 index, unsigned width) {
    switch (width) {
        case 1: return ((const unsigned char *)elements)[index];
        case 2: return ((const unsigned short *)elements)[index];
        case 4: return ((const unsigned *)elements)[index];
        default: return ((const u64 *)elements)[index];
    }
}

// Lowers *first to the index of the first element whose bits are further than `tolerance` from the tile's.
extern "C" __global__ void first_difference(const void *data, u64 count, const void *tile, unsigned period,
                                            unsigned width, u64 tolerance, u64 *first) {
    const u64 stride = (u64)gridDim.x * blockDim.x;
    const unsigned tile_stride = stride % period;
    u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    // The tile position is carried along, because a 64-bit remainder costs more than the loads.
    for (unsigned position = index % period; index < count; index += stride) {
        const u64 found = bits_at(data, index, width), expected = bits_at(tile, position, width);
        if ((found > expected ? found - expected : expected - found) > tolerance) {
            atomicMin(first, index);
            return;
        }
        position += tile_stride;
        if (position >= period) position -= period;
    }
}
