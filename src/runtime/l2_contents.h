// What L2 holds, in terms of a launch's storages, so that another device can start from it.
#pragma once

#include <span>
#include <tuple>
#include <vector>

#include "execute/global_memory.h"
#include "simulate/l2_cache.h"

namespace piton::runtime {

// Runs of lines, the least recently used first. Each has the index of its storage, its offset and
// length in bytes, and whether it is dirty.
using L2Contents = std::vector<std::tuple<int, int64_t, int64_t, bool>>;

// These stand in the place of an index.
inline constexpr int kOtherData = -1;
inline constexpr int kEvictedData = -2;  // dirty lines that have yet to be written back

L2Contents describe(const simulate::L2Cache& l2, std::span<const execute::Storage> storages);
void restore(simulate::L2Cache& l2, std::span<const execute::Storage> storages,
             const L2Contents& contents);

}  // namespace piton::runtime
