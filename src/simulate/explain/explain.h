// Turns an attribution, which is by step, into what a kernel's author knows: lines and tiles.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "simulate/attribution.h"
#include "simulate/simulator.h"

namespace piton::simulate {

// One kind of work that one line gives one pipe.
struct LineCost {
  Loc loc;
  std::string pipe;
  std::string_view activity;  // load, store, hand-over, move, compute, issue, flag or prologue
  std::string tensor = {};    // the argument that a load or a store goes to, if that is known
  double busy = 0;            // a share of the pipe's time
  double critical = 0;        // cycles on the critical path
  double latency = 0;         // those of them in which the result was only on its way
  int sites = 0;              // instructions in the program
  int64_t runs = 0;
  std::set<std::string> instructions = {};
  StepUse transfers = {};
};

// Why a pipe waited.
struct Reason {
  // data, space, order, flag, queue, drain, issue, signal or end
  std::string_view kind;
  Loc loc = {};        // of what could not go on
  Loc cause_loc = {};  // of what it waited for
  std::string buffer = {};
};

struct Stall {
  std::string pipe;
  std::string waits_for;
  Reason reason;
  double share = 0;
};

struct CoreCost {
  std::string kind;
  const CoreAttribution* use;
  std::map<std::string, double> busy = {};  // cycles, by pipe
  std::map<std::string, int64_t> instructions = {};
  std::map<std::string, double> scalar_waits = {};
  int64_t read_bytes = 0;  // in whole requests
  int64_t missed_bytes = 0;
  std::map<std::pair<std::string_view, std::string_view>, int64_t> paths =
      {};  // bytes, from and to
};

// The first stretch of the slot that finished last. Times count from the start of the launch.
struct Timeline {
  struct Label {
    std::string name;  // an instruction, or what a wait is for
    Reason reason;     // with no kind, and only its line, where the pipe is busy
  };
  struct Span {
    double begin;
    double end;
    int label;
  };
  struct Lane {
    std::string core;
    std::string pipe;
    std::vector<Span> spans = {};
  };
  struct Arrow {
    int from_lane;
    double from;
    int to_lane;
    double to;
  };
  // One value's stay in one copy of a buffer.
  struct Tenancy {
    int buffer;
    int64_t address;
    double begin;
    double end;
  };

  int slot = 0;
  double end = 0;
  bool is_whole = true;
  std::vector<Label> labels;
  std::vector<Lane> lanes;
  std::vector<Arrow> arrows;
  std::vector<Tenancy> tenancies;
};

// Each needs a timing that has an attribution.
std::vector<LineCost> line_costs(const TimedProgram& timed, const Timing& timing);
std::vector<Stall> stalls(const TimedProgram& timed, const Timing& timing);
std::vector<CoreCost> core_costs(const TimedProgram& timed, const Timing& timing);
Timeline timeline(const TimedProgram& timed, const Timing& timing);

}  // namespace piton::simulate
