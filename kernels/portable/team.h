// A team is the TEAM threads of a workgroup that share one row of elements. With TEAM_IS_ADJACENT they
// are neighbours; otherwise neighbours belong to neighbouring teams. Choose whichever makes
// neighbours read neighbouring memory.

#if TEAM > 1 && TEAM_IS_ADJACENT
#include "subgroups.h"
#endif

#define TEAMS_PER_GROUP (WG / TEAM)
#if TEAM_IS_ADJACENT
#define MEMBER MODULO(LID, TEAM)
#define TEAM_ID (GROUP_ID * TEAMS_PER_GROUP + DIVIDE(LID, TEAM))
#define MEMBER_SPACING 1
#else
#define MEMBER DIVIDE(LID, TEAMS_PER_GROUP)
#define TEAM_ID (GROUP_ID * TEAMS_PER_GROUP + MODULO(LID, TEAMS_PER_GROUP))
#define MEMBER_SPACING TEAMS_PER_GROUP
#endif

// Leaves in every member's `value` the combination of the whole team's, always in the same order.
// All threads of the workgroup must get here. `scratch` is a shared array of WG elements.
#if TEAM == 1
#define COMBINE_TEAM(value, combine, scratch)
#elif TEAM_IS_ADJACENT && defined(HAS_SUBGROUPS)
#define TEAM_LANES (TEAM < LANES_PER_SUBGROUP ? TEAM : LANES_PER_SUBGROUP)
#define COMBINE_TEAM(value, combine, scratch) {                                              \
    UNROLL for (int apart_ = TEAM_LANES / 2; apart_ > 0; apart_ /= 2)                        \
        value = combine(value, shuffle_xor(value, apart_));                                  \
    if (TEAM > TEAM_LANES) {                                                                 \
        scratch[LID] = value;                                                                \
        BARRIER();                                                                           \
        value = scratch[LID - MEMBER];                                                       \
        for (int other_ = TEAM_LANES; other_ < TEAM; other_ += TEAM_LANES)                   \
            value = combine(value, scratch[LID - MEMBER + other_]);                          \
        BARRIER();                                                                           \
    }                                                                                        \
}
#else
#define COMBINE_TEAM(value, combine, scratch) {                                              \
    scratch[LID] = value;                                                                    \
    BARRIER();                                                                               \
    for (int apart_ = TEAM / 2; apart_ > 0; apart_ /= 2) {                                   \
        if (MEMBER < apart_) scratch[LID] = combine(scratch[LID], scratch[LID + apart_ * MEMBER_SPACING]); \
        BARRIER();                                                                           \
    }                                                                                        \
    value = scratch[LID - MEMBER * MEMBER_SPACING];                                          \
    BARRIER();                                                                               \
}
#endif
