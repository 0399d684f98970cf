// Follows a user's file. The mangled name of gpurt_signature<...> spells out a kernel's parameters,
// which `extern "C"` and typedefs would otherwise hide. Each is one number:
// bytes << 8 | lanes << 4 | kind << 1 | is a pointer. The names avoid those of a user's macros.

struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;

template <class gpurt_T, bool = __is_enum(gpurt_T)> struct gpurt_element {
    static constexpr long long gpurt_kind = 0, gpurt_lanes = 1;
};
template <class gpurt_T> struct gpurt_element<gpurt_T, true> : gpurt_element<__underlying_type(gpurt_T)> {};

#define GPURT_ELEMENT(type, kind, lanes) \
    template <> struct gpurt_element<type, false> { static constexpr long long gpurt_kind = kind, gpurt_lanes = lanes; };
#define GPURT_VECTORS(type, kind) \
    GPURT_ELEMENT(type##2, kind, 2) GPURT_ELEMENT(type##3, kind, 3) GPURT_ELEMENT(type##4, kind, 4)
#define GPURT_INTEGERS(type) GPURT_ELEMENT(signed type, 2, 1) GPURT_ELEMENT(unsigned type, 3, 1)

GPURT_ELEMENT(bool, 1, 1) GPURT_ELEMENT(char, 2, 1)
GPURT_INTEGERS(char) GPURT_INTEGERS(short) GPURT_INTEGERS(int) GPURT_INTEGERS(long) GPURT_INTEGERS(long long)
GPURT_ELEMENT(float, 4, 1) GPURT_ELEMENT(double, 4, 1) GPURT_ELEMENT(double2, 4, 2)
GPURT_VECTORS(int, 2) GPURT_VECTORS(uint, 3) GPURT_VECTORS(float, 4) GPURT_ELEMENT(dim3, 3, 3)
GPURT_ELEMENT(__half, 4, 1) GPURT_ELEMENT(__half2, 4, 2)
GPURT_ELEMENT(__nv_bfloat16, 5, 1) GPURT_ELEMENT(__nv_bfloat162, 5, 2)

template <class gpurt_T> struct gpurt_code {
    static constexpr long long gpurt_value =
        sizeof(gpurt_T) << 8 | gpurt_element<gpurt_T>::gpurt_lanes << 4 | gpurt_element<gpurt_T>::gpurt_kind << 1;
};
template <class gpurt_T> struct gpurt_code<gpurt_T*> {
    static constexpr long long gpurt_value = gpurt_code<gpurt_T>::gpurt_value | 1;
};
template <> struct gpurt_code<void> { static constexpr long long gpurt_value = 1 << 4; };
template <class gpurt_T> struct gpurt_code<const gpurt_T> : gpurt_code<gpurt_T> {};
template <class gpurt_T> struct gpurt_code<volatile gpurt_T> : gpurt_code<gpurt_T> {};
template <class gpurt_T> struct gpurt_code<const volatile gpurt_T> : gpurt_code<gpurt_T> {};

template <long long...> struct gpurt_codes {};
template <class... gpurt_T> gpurt_codes<gpurt_code<gpurt_T>::gpurt_value...> gpurt_codes_of(void (*)(gpurt_T...));
template <class> __global__ void gpurt_signature() {}
