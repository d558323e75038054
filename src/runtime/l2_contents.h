// These functions save and restore the contents of L2 relative to a launch's storages, so that a
// captured launch can start from the same state on another device.
#pragma once

#include <span>
#include <tuple>
#include <vector>

#include "execute/global_memory.h"
#include "simulate/l2_cache.h"

namespace piton::runtime {

// The contents are runs of lines, with the least recently used first. Each run has the index of its
// storage, its offset and length in bytes, and whether it is dirty.
using L2Contents = std::vector<std::tuple<int, int64_t, int64_t, bool>>;

// These values replace the index of a storage in runs that belong to none of the storages.
inline constexpr int kOtherData = -1;    // resident lines of other memory
inline constexpr int kEvictedData = -2;  // dirty lines that have yet to be written back

L2Contents describe(const simulate::L2Cache& l2, std::span<const execute::Storage> storages);
void restore(simulate::L2Cache& l2, std::span<const execute::Storage> storages,
             const L2Contents& contents);

}  // namespace piton::runtime
