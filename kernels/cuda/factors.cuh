// Two floats as one register of the 16-bit factors that tensor cores multiply.

#ifdef BFLOAT_FACTORS
#define pack_factors pack_bfloats
#else
#define pack_factors pack_halves
#endif
