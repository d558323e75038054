// L2 and HBM as the cores see them. Each has so many bytes to give in each short span of time, and
// a transfer takes the earliest that are left, so no set of transfers can exceed either's
// bandwidth.
#pragma once

#include <vector>

#include "ir/buffer/trace.h"
#include "simulate/l2_cache.h"
#include "simulate/timed_program.h"
#include "target/chip.h"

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

// HBM loses time whenever it turns from reading to writing or back. How often that happens follows
// from the recent mix of the two.
class Turnarounds {
 public:
  explicit Turnarounds(double penalty) : penalty_(penalty) {}

  // Returns how many bytes of one direction would take as long as these.
  int64_t weigh(int64_t read, int64_t written);

 private:
  static constexpr double kWindowBytes = 4 << 20;

  double penalty_;
  double read_ = 0;
  double written_ = 0;
};

class MemorySystem {
 public:
  struct Served {
    double done;         // when the last byte has left, and the pipe is free
    double latency = 0;  // what HBM adds to the route's own
  };

  MemorySystem(const Chip& chip, L2Cache& l2)
      : chip_(chip),
        l2_(l2),
        l2_bandwidth_(chip.l2_bytes_per_cycle),
        hbm_bandwidth_(chip.hbm_bytes_per_cycle),
        turnarounds_(chip.hbm_turnaround) {}

  Served serve(double start, const buffer::Footprint& footprint, const TimedStep& step);

  MemoryTraffic traffic;

 private:
  struct Rows {
    int64_t count = 0;
    int64_t misaligned = 0;  // those that do not start on a block
    int64_t moved_bytes = 0;
    int64_t refetched_lines = 0;
    L2Cache::Traffic lines;
  };

  Rows touch(const buffer::Footprint& footprint, const TimedStep& step);
  double same_request_cycles(const buffer::Footprint& footprint, const TimedStep& step) const;

  const Chip& chip_;
  L2Cache& l2_;
  Bandwidth l2_bandwidth_;
  Bandwidth hbm_bandwidth_;
  Turnarounds turnarounds_;
};

}  // namespace piton::simulate
