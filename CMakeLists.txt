cmake_minimum_required(VERSION 3.22)
project(piton LANGUAGES CXX)

option(PITON_TESTS "Build the C++ tests, if GoogleTest is installed" OFF)
option(PITON_WERROR "Treat warnings as errors" OFF)
string(COMPARE NOTEQUAL "${SKBUILD}" "" builds_package)
option(PITON_UNITY "Compile each folder as one file, which speeds up a clean build" ${builds_package})
set(PITON_SANITIZE "" CACHE STRING "With Clang, build only the C++ tests, under: address or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# `address` brings UBSan and libFuzzer too. Optimising would make the build three times as long.
if(PITON_SANITIZE)
  if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang OR NOT PITON_SANITIZE MATCHES "^(address|thread)$")
    message(FATAL_ERROR "PITON_SANITIZE needs Clang, and the value `address` or `thread`")
  endif()
  set(sanitizers_thread thread)
  set(sanitizers_address address,undefined,fuzzer-no-link)
  set(CMAKE_CXX_FLAGS_RELEASE "-gline-tables-only -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS")
  add_compile_options(-fsanitize=${sanitizers_${PITON_SANITIZE}} -fno-sanitize-recover=all
                      -fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth
                      -Wno-deprecated-declarations -Wno-unused-command-line-argument)
  add_link_options(-fsanitize=${sanitizers_${PITON_SANITIZE}})
  set(PITON_TESTS ON)
  set(PITON_UNITY ON)
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# The folder of an installed Python package, found without importing it.
function(find_python_package variable package)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

# Most of a small file's time goes on the standard library, which a folder can pay for once. The
# files of a folder must therefore give their private things different names.
function(compile_by_folder target)
  if(NOT PITON_UNITY)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    file(RELATIVE_PATH path "${PROJECT_SOURCE_DIR}" "${source}")
    cmake_path(GET path PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# xsimd: a system copy if it is new enough, else the headers that the pythran wheel carries.
find_package(xsimd 14 CONFIG QUIET)
if(NOT xsimd_FOUND)
  find_python_package(pythran_folder pythran)
  if(NOT EXISTS "${pythran_folder}/xsimd/xsimd.hpp")
    message(FATAL_ERROR "Piton needs xsimd 14: install it, or `pip install pythran`")
  endif()
  add_library(xsimd INTERFACE IMPORTED)
  target_include_directories(xsimd INTERFACE "${pythran_folder}")
endif()

add_library(piton_options INTERFACE)
target_include_directories(piton_options INTERFACE src)
# No contraction, so that every SIMD level rounds alike.
target_compile_options(piton_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                       -Wno-psabi -ffp-contract=off -fno-math-errno
                       $<IF:$<BOOL:${PITON_WERROR}>,-Werror,-Werror=switch>)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/(bindings/[^/]*|(execute/simd|hisa)/level.cpp)$")
add_library(piton_core STATIC ${core_sources})
target_link_libraries(piton_core PUBLIC piton_options OpenMP::OpenMP_CXX PRIVATE xsimd)
compile_by_folder(piton_core)
# The first uses names of the tile IR that its neighbours take from `program`. The second is the
# simulator's hot loop, where what is inlined must not depend on the kind of build.
set_source_files_properties(src/check/track_undefined.cpp src/simulate/simulator.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# This library follows the core on the link line, and starts with the baseline, so the linker
# prefers the portable copy of any inline function that several objects have.
add_library(piton_levels STATIC)
target_link_libraries(piton_core PRIVATE piton_levels)
function(add_simd_level level)
  add_library(piton_${level} OBJECT src/execute/simd/level.cpp src/hisa/level.cpp)
  target_link_libraries(piton_${level} PRIVATE piton_options xsimd)
  target_compile_definitions(piton_${level} PRIVATE PITON_LEVEL=${level})
  target_compile_options(piton_${level} PRIVATE ${ARGN})
  # The levels share their source, and are the slowest to build: UBSan looks at one of them.
  if(PITON_SANITIZE)
    target_compile_options(piton_${level} PRIVATE -fno-sanitize=fuzzer-no-link
                           $<$<NOT:$<STREQUAL:${level},baseline>>:-fno-sanitize=undefined>)
  endif()
  target_sources(piton_levels PRIVATE $<TARGET_OBJECTS:piton_${level}>)
endfunction()

add_simd_level(baseline) # SSE2 or NEON
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_simd_level(avx2 -mavx2 -mfma -mf16c)
  add_simd_level(avx512 -mavx512f -mavx512cd -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
endif()

if(PITON_TESTS)
  enable_testing()
  include(tests/cpp/tests.cmake)
endif()
if(PITON_SANITIZE)
  return()
endif()

find_python_package(nanobind_folder nanobind)
find_package(nanobind CONFIG REQUIRED HINTS "${nanobind_folder}/cmake")
file(GLOB binding_sources CONFIGURE_DEPENDS src/bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOSTRIP ${binding_sources})
target_link_libraries(_core PRIVATE piton_core)
compile_by_folder(_core)
install(TARGETS _core DESTINATION piton)

if(NOT DEFINED PITON_CUDA)
  include(src/hisa/cuda/find_nvcc.cmake)
endif()
option(PITON_CUDA "Build the HISA kernels for Hopper GPUs" ${PITON_HAS_NVCC})
if(PITON_CUDA)
  add_subdirectory(src/hisa/cuda)
endif()
