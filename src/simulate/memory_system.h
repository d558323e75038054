// L2 and HBM as the cores see them. Each has so many bytes to give in each short span of time, and
// a transfer takes the earliest that are left, so no set of transfers can exceed either's
// bandwidth.
#pragma once

#include <vector>

#include "chip/chip.h"
#include "program/trace.h"
#include "simulate/l2_cache.h"

namespace piton::simulate {

struct MemoryTraffic {
  int64_t l2_bytes = 0;  // all that moved, in whole requests
  int64_t hbm_read_bytes = 0;
  int64_t hbm_write_bytes = 0;
};

// Requests may come a little out of order, as cores run ahead of each other.
class Bandwidth {
 public:
  explicit Bandwidth(double bytes_per_cycle) : cycles_per_byte_(1 / bytes_per_cycle) {}

  // Returns when the last of the bytes has been served.
  double reserve(double start, int64_t bytes);

 private:
  static constexpr double kSpanCycles = 128;

  // Only the latest spans are kept. To fall further behind, a pipe must be far from any limit of
  // GM.
  static constexpr int64_t kSpans = 4096;

  struct Span {
    int64_t number = 0;
    double used = 0;
  };

  double cycles_per_byte_;
  std::vector<Span> spans_{kSpans};
};

class MemorySystem {
 public:
  MemorySystem(const Chip& chip, L2Cache& l2)
      : chip_(chip),
        l2_(l2),
        l2_bandwidth_(chip.l2_bytes_per_cycle),
        hbm_bandwidth_(chip.hbm_bytes_per_cycle) {}

  // Returns when the transfer's last byte has left, latency aside.
  double serve(double start, const program::Footprint& footprint, const Route& route, bool writes);

  MemoryTraffic traffic;

 private:
  const Chip& chip_;
  L2Cache& l2_;
  Bandwidth l2_bandwidth_;
  Bandwidth hbm_bandwidth_;
};

}  // namespace piton::simulate
