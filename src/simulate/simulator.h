// The event simulator. It follows each core through its trace, with one in-order queue for each
// pipe.
//
// Whatever a core does on its own is worked out at once. For what cores share (L2, HBM and the
// dispatcher) they take turns in order of time, through an event queue. The result is a function of
// the traces alone, however they are cut up and delivered.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "ir/buffer/trace.h"
#include "simulate/memory_system.h"
#include "simulate/request.h"
#include "simulate/timed_program.h"

namespace piton::simulate {

struct Attribution;

// Shares of the time that the cores of one kind had a block. They add up to 1.
struct PipeUse {
  double busy = 0;
  std::map<std::string, double> waits;  // by what the pipe waited for
};

struct Timing {
  double cycles = 0;        // with the launch's own cost
  double block_cycles = 0;  // summed over the blocks
  int64_t blocks = 0;
  int cores = 0;
  int64_t gm_read_bytes = 0;
  int64_t gm_write_bytes = 0;
  int64_t workspace_bytes = 0;
  int64_t cube_flops = 0;
  int64_t vector_flops = 0;
  MemoryTraffic traffic;
  std::map<std::string, PipeUse> pipes;
  std::set<std::string> uncalibrated;
  std::shared_ptr<const Attribution> attribution;  // if the request was for one
};

// The name of what a pipe waits for.
std::string cause_name(const Chip& chip, int cause);

class Simulator : public buffer::TraceSink {
 public:
  static std::unique_ptr<Simulator> create(const TimedProgram& program, int64_t blocks, L2Cache& l2,
                                           const Request& request = {});

  // Once every trace has been consumed.
  virtual Timing finish() = 0;
};

}  // namespace piton::simulate
