# The HISA kernels for Hopper. They need neither PyTorch nor Piton's core, so this also builds alone:
#   cmake -S src/hisa/cuda -B build/cuda && cmake --build build/cuda -j
#   cmake --install build/cuda --prefix python
cmake_minimum_required(VERSION 3.22)
project(piton_hisa_cuda LANGUAGES CUDA)

# Older CMakes know neither C++20 nor sm_90a for CUDA, so both are plain flags.
unset(CMAKE_CXX_STANDARD)
add_library(piton_hisa_cuda MODULE api.cu decode.cu pool.cu prefill.cu)
set_target_properties(piton_hisa_cuda PROPERTIES CUDA_ARCHITECTURES OFF CUDA_VISIBILITY_PRESET hidden)
target_include_directories(piton_hisa_cuda PRIVATE ../..)
target_compile_options(piton_hisa_cuda PRIVATE -std=c++20 -O3 -gencode=arch=compute_90a,code=sm_90a
                       $<$<BOOL:${PITON_WERROR}>:--Werror=all-warnings>)
# The CUDA runtime is linked in, and must not meet the one that PyTorch loads.
target_link_options(piton_hisa_cuda PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS piton_hisa_cuda DESTINATION piton/hisa/cuda)
