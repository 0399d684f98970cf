// Which of split-K's `splits` parts a workgroup has.
//
// The remainder only tells a compiler that a single split is number 0. Vulkan is not told: knowing
// the count of K-tiles, NVIDIA's compiler has put a thread's sums in memory, at ten times the cost.
#ifdef VULKAN
#define SPLIT(number) (number)
#else
#define SPLIT(number) MODULO(number, splits)
#endif
