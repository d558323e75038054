// These functions wrap the Hopper instructions that CUDA C++ does not expose.
#pragma once

#include <cstdint>

#include "hisa/cuda/api.h"

#define PITON_DEVICE __device__ __forceinline__

namespace piton::hisa::cuda {

constexpr uint32_t kAllLanes = ~0U;
constexpr int kWarpgroupThreads = 128;

PITON_DEVICE int lane() { return static_cast<int>(threadIdx.x % 32); }

// Returns lane 0's value. The shuffle proves to the compiler that the value is the same in all
// lanes, which `wgmma` requires of the control flow around it.
PITON_DEVICE int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }
PITON_DEVICE int warp() { return uniform(static_cast<int>(threadIdx.x / 32)); }

PITON_DEVICE int cluster_members() { return static_cast<int>(__clusterSizeInBlocks()); }
PITON_DEVICE int cluster_member() { return static_cast<int>(__clusterRelativeBlockRank()); }

template <class Visit>
PITON_DEVICE void for_each_bit(uint32_t bits, Visit visit) {
  while (bits != 0) {
    const int bit = 31 - __clz(static_cast<int>(bits));
    bits ^= 1U << bit;
    visit(bit);
  }
}

PITON_DEVICE uint32_t inclusive_warp_sum(uint32_t value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    asm volatile(
        "{.reg .pred inside; .reg .b32 other; shfl.sync.up.b32 other|inside, %0, %1, 0, -1;"
        "@inside add.u32 %0, %0, other;}"
        : "+r"(value)
        : "r"(distance));
  }
  return value;
}

// Makes the compiler keep an address in registers, instead of recomputing it at each use.
template <class T>
PITON_DEVICE T* held(T* global_address) {
  asm volatile("" : "+l"(global_address));
  __builtin_assume(__isGlobal(global_address));
  return global_address;
}

// Makes the compiler compute `value` at this point, instead of delaying that until it is used.
PITON_DEVICE uint32_t early(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

PITON_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// These two functions let consecutive kernels overlap. Before it has waited, a kernel must write
// nothing to global memory, and may use what it reads there only as a hint.
PITON_DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
PITON_DEVICE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Reads a word without leaving it in L1, where a later load could find a stale copy.
PITON_DEVICE int peek(const int32_t* address) {
  int value = 0;
  asm volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(address));
  return value;
}

// These are the ids of named barriers. `__syncthreads` uses barrier 0.
constexpr int kTeamBarrier = 1;
constexpr int kFirstWarpgroupBarrier = 2;

// Waits at a named barrier until `threads` threads have arrived.
PITON_DEVICE void meet_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Returns true in exactly one lane. Unlike a test of the lane's number, this lets the compiler keep
// the guarded code's values in uniform registers.
PITON_DEVICE bool is_elected() {
  int elected = 0;
  asm volatile("{.reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

// Loads 16 bytes without caching them in L1. It is meant for data that this SM reads only once.
PITON_DEVICE uint4 stream_16_bytes(const void* address) {
  uint4 words;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(address));
  return words;
}

// Copies a word from global to shared memory asynchronously, without using a register.
PITON_DEVICE void copy_word_async(void* to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

PITON_DEVICE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Prefetches a range of bytes. The address and the size must be multiples of 16.
PITON_DEVICE void prefetch_to_l2(const void* address, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes) : "memory");
}

PITON_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A mailbox is an `mbarrier` that counts the bytes which arrive in shared memory, from the copy
// engine (TMA) or from other thread blocks. A round ends once `announcers` threads have called
// `expect` and all the expected bytes have arrived.
class Mailbox {
 public:
  // Initialises the mailbox. One thread calls this, and a barrier must follow.
  PITON_DEVICE void open(int announcers) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;\nfence.mbarrier_init.release.cluster;" ::"r"(
                     shared_address(this)),
                 "r"(announcers)
                 : "memory");
  }

  PITON_DEVICE void expect(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }

  // Starts a copy from global to shared memory. Both addresses and the size are multiples of 16.
  PITON_DEVICE void copy(void* to, const void* from, uint32_t bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(this))
        : "memory");
  }

  // Writes `value` to the same shared address in the cluster's thread block `member`, and counts it
  // in that block's copy of this mailbox.
  PITON_DEVICE void send(uint32_t member, uint32_t* place, uint32_t value) {
    asm volatile(
        "{.reg .b32 to, box; mapa.shared::cluster.u32 to, %0, %2;"
        "mapa.shared::cluster.u32 box, %1, %2;"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [to], %3, [box];}" ::"r"(
            shared_address(place)),
        "r"(shared_address(this)), "r"(member), "r"(value)
        : "memory");
  }

  PITON_DEVICE void wait(uint32_t round) {
    asm volatile(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" ::
            "r"(shared_address(this)),
        "r"(round % 2)
        : "memory");
  }

 private:
  uint64_t state_;
};

// Waits at a barrier across the cluster. Unlike `cluster.sync()`, it does not wait for earlier
// writes to become visible.
PITON_DEVICE void cluster_meet() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::
                   : "memory");
}

// Stores under a predicate. An `if` around a plain store would compile to a branch.
PITON_DEVICE void store_if(bool condition, uint32_t* address, uint32_t value) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.u32 [%1], %2;}" ::"r"(int{condition}),
      "l"(address), "r"(value)
      : "memory");
}

PITON_DEVICE float max_keeping_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// Orders this thread's accesses to shared memory before those that `wgmma` and the copy engine
// make after the next barrier.
PITON_DEVICE void hand_to_async_units() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

PITON_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
PITON_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most `kPending` groups of `wgmma`s are unfinished. It also stops the compiler from
// moving reads of `sums` above the wait.
template <int kPending, int kCount>
PITON_DEVICE void wgmma_wait(float (&sums)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// Returns the `wgmma` descriptor of a matrix in shared memory that has rows of 128 bytes and the
// 128-byte swizzle. `address` is in units of 16 bytes.
PITON_DEVICE uint64_t swizzled_descriptor(uint32_t address) {
  constexpr uint64_t kSwizzle128 = 1ULL << 62;
  constexpr uint64_t kEightRowsApart = (1024ULL / 16) << 32;
  return kSwizzle128 | kEightRowsApart | address;
}

#define PITON_SUMS_4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define PITON_SUMS_16(i) \
  PITON_SUMS_4(i), PITON_SUMS_4((i) + 4), PITON_SUMS_4((i) + 8), PITON_SUMS_4((i) + 12)
#define PITON_FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate})
#define PITON_FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define PITON_WGMMA(types, tail)                                                                   \
  if constexpr (kCount == 16) {                                                                    \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %21, 0; wgmma.mma_async.sync.aligned.m64n32" types \
                 " {" PITON_FIRST_16 "}, {%16, %17, %18, %19}, %20, p, 1, 1" tail ";}"             \
                 : PITON_SUMS_16(0)                                                                \
                 : PITON_FACTORS);                                                                 \
  } else {                                                                                         \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64" types \
                 " {" PITON_FIRST_16                                                               \
                 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, "   \
                 "%31}, {%32, %33, %34, %35}, %36, p, 1, 1" tail ";}"                              \
                 : PITON_SUMS_16(0), PITON_SUMS_16(16)                                             \
                 : PITON_FACTORS);                                                                 \
  }

// Starts d[64, 2 * kCount] (+)= a[64, 32 bytes] * b[2 * kCount, 32 bytes]. The operand `a` is in
// registers, and `b` is the descriptor of a matrix in shared memory.
template <Dtype kDtype, int kCount>
PITON_DEVICE void wgmma(float (&d)[kCount], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  if constexpr (kDtype == Dtype::kFp8) {
    PITON_WGMMA("k32.f32.e4m3.e4m3", "")
  } else if constexpr (kDtype == Dtype::kFp16) {
    PITON_WGMMA("k16.f32.f16.f16", ", 0")
  } else {
    PITON_WGMMA("k16.f32.bf16.bf16", ", 0")
  }
}

#undef PITON_WGMMA
#undef PITON_FIRST_16
#undef PITON_FACTORS
#undef PITON_SUMS_16
#undef PITON_SUMS_4

}  // namespace piton::hisa::cuda
