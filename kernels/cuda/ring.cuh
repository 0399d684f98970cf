// A ring of COUNT buffers of BYTES in shared memory, which a producer fills and consumers empty.
// Each side walks it with a copy of its own.

template <int COUNT, int BYTES> struct Ring {
    uint memory, barriers;
    int stage = 0, parity = 0;
    __device__ uint buffer() const { return memory + stage * BYTES; }
    __device__ uint filled() const { return barriers + stage * 16; }
    __device__ uint emptied() const { return filled() + 8; }
    __device__ void wait_until_filled() const { barrier_wait(filled(), parity); }
    // A new barrier counts as having just ended an odd phase, so the first round does not wait.
    __device__ void wait_until_emptied() const { barrier_wait(emptied(), parity ^ 1); }
    __device__ uint end() const { return memory + COUNT * BYTES; }
    __device__ void advance() {
        if (++stage == COUNT) stage = 0, parity ^= 1;
    }
    __device__ void skip(int count) {
        parity ^= DIVIDE(stage + count, COUNT) & 1;
        stage = MODULO(stage + count, COUNT);
    }
    __device__ void init(int readers) const {
        for (Ring each = *this; each.parity == 0; each.advance()) {
            barrier_init(each.filled(), 1);
            barrier_init(each.emptied(), readers);
        }
    }
};
