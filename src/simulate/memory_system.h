// L2 and HBM as the cores see them. Each serves one request at a time, at its full bandwidth and in
// order of arrival, so no set of transfers can exceed either.
#pragma once

#include "chip/chip.h"
#include "program/trace.h"
#include "simulate/l2_cache.h"

namespace piton::simulate {

struct MemoryTraffic {
  int64_t l2_bytes = 0;  // all that moved, in whole requests
  int64_t hbm_read_bytes = 0;
  int64_t hbm_write_bytes = 0;
};

class MemorySystem {
 public:
  MemorySystem(const Chip& chip, L2Cache& l2) : chip_(chip), l2_(l2) {}

  // Returns when the transfer's last byte has left, latency aside. Calls come in order of `start`.
  double serve(double start, const program::Footprint& footprint, const Route& route, bool writes);

  MemoryTraffic traffic;

 private:
  const Chip& chip_;
  L2Cache& l2_;
  double l2_free_ = 0;
  double hbm_free_ = 0;
};

}  // namespace piton::simulate
