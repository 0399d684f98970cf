// For kernels whose threads work together in subgroups. Where HAS_SUBGROUPS is defined, the threads
// of a subgroup have neighbouring LIDs, and shuffle_xor(value, apart) exchanges their values.

#if defined(LANES_PER_SUBGROUP) && !defined(HAS_SUBGROUPS)
#if WG % LANES_PER_SUBGROUP == 0
#define HAS_SUBGROUPS
#ifdef VULKAN
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_shader_subgroup_extended_types_int64 : require
#define shuffle_xor(value, apart) subgroupShuffleXor(value, uint(apart))
// Vulkan does not say how it deals a workgroup's threads out to subgroups.
#undef LID
#define LID int(gl_SubgroupID * LANES_PER_SUBGROUP + (gl_SubgroupInvocationID & (LANES_PER_SUBGROUP - 1)))
#endif
#endif
#endif
