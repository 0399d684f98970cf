// The portable dialect in CUDA. It includes no header, so the small toolkit wheels are enough.

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef long long int64;
typedef unsigned long long uint64;

#define FUNCTION static __device__ __forceinline__
#define SHARED __shared__ __align__(16)
#define UNROLL _Pragma("unroll")
#define BARRIER() __syncthreads()
#define LID ((int)threadIdx.x)
#define GROUP_ID ((int)blockIdx.x)

#define to_float(value) ((float)(value))
#define to_int(value) ((int)(value))
#define to_uint(value) ((uint)(value))
#define to_int64(value) ((int64)(value))
#define to_uint64(value) ((uint64)(value))
#define float_from_bits(bits) __uint_as_float(bits)
#define bits_from_float(value) __float_as_uint(value)
FUNCTION int multiply_high(int a, int b) { return __mulhi(a, b); }
FUNCTION uint multiply_high(uint a, uint b) { return __umulhi(a, b); }
// Mixed operands count as signed.
template <class A, class B> FUNCTION int multiply_high(A a, B b) { return __mulhi(a, b); }
#define INFINITY float_from_bits(0x7f800000u)
#define HAS_WARP_SHUFFLE
#define shuffle_xor(value, apart) __shfl_xor_sync(0xffffffffu, value, apart)

#define PTX_ARCH (__CUDA_ARCH__ / 10)
#define quick_div __fdividef
#include "ptx.h"
#include "quick.h"

struct half {
    ushort bits;
    half() = default;
    __device__ half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
    __device__ operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

FUNCTION float round_to_half(float value) { return half(value); }

// A kernel may start while the one before it still runs, and touches only constants until this
// returns. It is called for every kernel that does not call it itself.
FUNCTION void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The next kernel waits only for this one, so even with no work it must wait for the one before.
#define LEAVE() { if (GROUP_ID == 0) wait_for_inputs(); return; }

// Whole words, because the compiler would split a struct of small lanes into small accesses.
template <int BYTES> struct Words { uint4 word[BYTES / 16]; };
template <> struct Words<8> { uint2 word; };
template <> struct Words<4> { uint word; };
template <> struct Words<2> { ushort word; };

template <typename Storage, int WIDTH> union Vector {
    Words<sizeof(Storage) * WIDTH> words;
    Storage lane[WIDTH];
    uint pair[(WIDTH + 1) / 2];
    __device__ void load(const Storage* from) { words = *(const decltype(words)*)from; }
};

template <int WIDTH, typename Storage, typename Type>
FUNCTION void load_vector(const Storage* from, Type* values) {
    Vector<Storage, WIDTH> wide;
    wide.load(from);
    UNROLL for (int lane = 0; lane < WIDTH; ++lane) values[lane] = wide.lane[lane];
}

template <int WIDTH, typename Storage, typename Type>
FUNCTION void store_vector(Storage* to, const Type* values) {
    Vector<Storage, WIDTH> wide;
    UNROLL for (int lane = 0; lane < WIDTH; ++lane) wide.lane[lane] = values[lane];
    *(decltype(wide.words)*)to = wide.words;
}

template <int WIDTH> FUNCTION void store_vector(half* to, const float* values) {
    Vector<half, WIDTH> wide;
    UNROLL for (int i = 0; i < WIDTH / 2; ++i) wide.pair[i] = pack_halves(values[2 * i], values[2 * i + 1]);
    *(decltype(wide.words)*)to = wide.words;
}

#define LOAD(storage, type, buffer, at) ((type)buffer[at])
#define STORE(storage, type, buffer, at, value) buffer[at] = (storage)(type)(value)
#define LOAD_VECTOR(storage, type, buffer, at, width, values) load_vector<width>(buffer + at, values)
#define STORE_VECTOR(storage, type, buffer, at, width, values) store_vector<width>(buffer + at, values)
#define LOAD_HALF LOAD
#define STORE_HALF STORE
#define LOAD_VECTOR_HALF LOAD_VECTOR
#define STORE_VECTOR_HALF STORE_VECTOR

struct alignas(64) TensorMap { uint64 opaque[16]; };
// One that the host rewrites between runs. Without the fence in prefetch_map, TMA may use a stale copy.
#define RUN_MAP(x) const TensorMap& x = *x##_address

// A launch may define RESIDENT_WORKGROUPS, to cap registers so that this many workgroups fit on a unit, and
// with it CLUSTER, for this many neighbouring workgroups to run together and see each other's memory.
#if defined(CLUSTER)
#define LAUNCH_BOUNDS __launch_bounds__(WG, RESIDENT_WORKGROUPS) __cluster_dims__(CLUSTER, 1, 1)
#elif defined(RESIDENT_WORKGROUPS)
#define LAUNCH_BOUNDS __launch_bounds__(WG, RESIDENT_WORKGROUPS)
#else
#define LAUNCH_BOUNDS __launch_bounds__(WG)
#endif
