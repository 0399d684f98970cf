// COMBINE and its NEUTRAL element, for the KIND of a reduction or a scan over x.

#define SUM 0
#define MEAN 1
#define PROD 2
#define MAX 3
#define MIN 4
#define LOG_SUM_EXP 5

#if KIND == MAX
#define COMBINE x_function(max)
#define NEUTRAL x_lowest
#elif KIND == MIN
#define COMBINE x_function(min)
#define NEUTRAL x_highest
#elif KIND == PROD
#define COMBINE x_function(mul)
#define NEUTRAL x_convert(1)
#elif KIND == LOG_SUM_EXP
FUNCTION float log_add_exp(float a, float b) {
    float largest = float_max(a, b);
    return fabs(largest) == INFINITY ? largest : largest + log1p(exp(-fabs(a - b)));
}
#define COMBINE log_add_exp
#define NEUTRAL (-INFINITY)
#else
#define COMBINE x_function(add)
#define NEUTRAL x_convert(0)
#endif
