# This builds the HISA kernels for Hopper. They need neither PyTorch nor Piton's core, so they can
# also be built alone:
#   cmake -S src/hisa/cuda -B build/cuda && cmake --build build/cuda -j
#   cmake --install build/cuda --prefix python
cmake_minimum_required(VERSION 3.25.2)
project(piton_hisa_cuda LANGUAGES CUDA)

add_library(piton_hisa_cuda MODULE api.cu decode.cu pool.cu prefill.cu)
set_target_properties(piton_hisa_cuda PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES 90a-real
                      CUDA_VISIBILITY_PRESET hidden)
target_include_directories(piton_hisa_cuda PRIVATE ../..)
target_compile_options(piton_hisa_cuda PRIVATE -O3 $<$<BOOL:${PITON_WERROR}>:--Werror=all-warnings>)
# The CUDA runtime is linked statically. Its symbols are hidden, so that they cannot clash with the
# runtime that PyTorch loads.
target_link_options(piton_hisa_cuda PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS piton_hisa_cuda DESTINATION piton/hisa/cuda)
