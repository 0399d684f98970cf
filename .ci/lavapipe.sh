# Source this for a software Vulkan device, glslang and the validation layer, from conda-forge.
# Debian's lavapipe will not do: it silently ends a loop after 65,535 iterations.

lavapipe=${XDG_CACHE_HOME:-$HOME/.cache}/gpurt-lavapipe
if [ ! -d "$lavapipe/exposed" ]; then
    micromamba create --yes --quiet --prefix "$lavapipe" --channel conda-forge \
        glslang libvulkan-loader mesa-lavapipe vulkan-validation-layers || return
    # Only these, so that the rest of the prefix shadows nothing of the system's.
    mkdir "$lavapipe/exposed"
    ln -s "$lavapipe"/{bin/glslang,lib/{libvulkan.so.1,libVkLayer_khronos_validation.so,libstdc++.so.6}} \
        "$lavapipe/exposed"
fi
export PATH=$lavapipe/exposed:$PATH
export LD_LIBRARY_PATH=$lavapipe/exposed${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export VK_ADD_DRIVER_FILES=$lavapipe/share/vulkan/icd.d
export VK_ADD_LAYER_PATH=$lavapipe/share/vulkan/explicit_layer.d
