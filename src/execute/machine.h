// One core of one block: a resumable interpreter of that core's code.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "execute/global_memory.h"
#include "execute/simd/kernels.h"
#include "execute/watcher.h"
#include "ir/buffer/program.h"
#include "ir/buffer/trace.h"

namespace piton::execute {

using Grid = std::array<int64_t, 3>;

// "(x, y, z)" for a block that runs one program.
std::string program_id(const Grid& grid, int64_t block);

// An operand, resolved as far as it can be before a block runs.
struct Place {
  int region = 0;  // 0 is the registers; buffers and then temporaries follow
  int64_t offset = 0;
  buffer::RegId reg = {};  // adds this many elements, which must be within the bounds below
  int64_t element_bytes = 0;
  int64_t lowest = 0;
  int64_t highest = 0;
  Loc loc = {};
};

using TileWork = std::function<void(Machine&)>;

struct Action {
  enum Kind : uint8_t {
    Scalar,
    Tile,
    Rotate,
    Signal,
    Await,
    Turn,
    Jump,
    Branch,
    Repeat,
    Poll,
    End
  };

  Kind kind = End;
  std::array<int, 4> regs{};  // the result, then the operands; a condition is the first
  int target = 0;             // an action, a region or a flag
  int64_t work = 0;           // roughly in nanoseconds
  simd::ScalarKernel scalar = nullptr;
  TileWork tile = {};
  Loc loc = {};
};

// Where a buffer's copies lie in a core's arena, or in its block's workspace.
struct Region {
  bool is_shared = false;
  std::array<int64_t, 2> offsets{};
};

// A program, decoded for the host.
struct CoreImage {
  int kind = 0;
  std::vector<Action> actions;
  std::vector<Region> regions;
  int64_t arena_bytes = 0;
  int64_t state_bytes = 0;  // the start of the arena, which holds UB
};

// An access outside its tensor that did not stop the launch: a load read zeros, and a store was
// dropped.
struct Stray {
  // All but the first are lanes that the source masks off, and the real compiler's lowering
  // touches.
  enum class Kind : uint8_t { asked, masked_lane, masked_scalar, masked_atomic, rest_of_row };

  int64_t block;
  Loc loc;
  bool is_store;
  Kind kind;
  std::string what;
};

// What all the blocks of a launch share.
struct LaunchState {
  struct Signal {
    buffer::Word id;
    buffer::Word version;
  };

  const buffer::Program* program = nullptr;
  Grid grid{};
  std::vector<int64_t> registers;        // as each core starts, but for its own ids
  IdVector<ParamId, Storage> arguments;  // for each parameter
  std::vector<Storage> storages;         // all of them, if some address has no known origin
  // The whole storage of each parameter, if masked-off lanes that a chip touches are to be checked
  // against it. Otherwise this is empty.
  IdVector<ParamId, Storage> masked_bounds;
  int64_t workspace = 0;  // the device address of block 0's
  int64_t workspace_bytes = 0;
  bool traces = false;
  Watcher* watcher = nullptr;
  bool watches_skipped_transfers = false;  // those that a run without values does not carry out

  std::mutex mutex;
  std::vector<Stray> strays;  // for each line and kind, that of the lowest block
  // Only launches that run in one fixed order use these.
  std::map<int64_t, Signal> signals;  // by address
  std::string printed;
};

// Zeroed memory that only grows. The system maps its pages when they are first touched.
class Arena {
 public:
  std::byte* reserve(int64_t bytes);

 private:
  struct Free {
    void operator()(void* memory) const;
  };
  std::unique_ptr<void, Free> memory_;
  int64_t capacity_ = -1;
};

// The flags between the cores of one block.
class CrossFlags {
 public:
  void reset(const buffer::Program& program);
  void set(int flag, int instance);
  bool try_wait(int flag, int instance);
  // The Vector cores go in rotation, starting with core 0 (see execute/turns.h).
  bool try_take_turn(int instance, int instances);
  // Lets all cores run freely from now on. Returns false if they already do.
  bool end_turns();

  int64_t changes = 0;  // sets, successful waits and turns so far

 private:
  const buffer::Program* program_ = nullptr;
  std::array<int64_t, kMaxCoresOfKind> turns_{};  // how many each Vector core has taken
  bool keeps_turns_ = true;
  std::vector<std::array<std::array<int64_t, kMaxCoresOfKind>, kMaxCoresOfKind>>
      counts_;  // by setter, then waiter
};

class Machine {
 public:
  enum class Status {
    Done,
    Paused,   // it has used its budget
    Polled,   // it has come round a loop that watches other blocks
    Stuck,    // the same, and the trip changed nothing
    Blocked,  // on a flag from another core, or until its turn
  };

  void bind(const CoreImage& image, LaunchState& launch, int instance, std::byte* workspace,
            CrossFlags& flags);
  void start(int64_t block);
  Status run(int64_t budget);

  std::byte* at(const Place& place) const {
    std::byte* address = regions_[place.region] + place.offset;
    if (!place.reg) [[likely]]
      return address;
    const int64_t moved = registers_[place.reg.index];
    if (moved < place.lowest || moved > place.highest) outside_tile(place);
    return address + moved * place.element_bytes;
  }
  int64_t reg(buffer::RegId id) const { return registers_[id.index]; }
  int64_t workspace_address(const std::byte* host) const {
    return launch->workspace + block * launch->workspace_bytes + (host - workspace_);
  }
  // "(x, y, z)": the program that the block runs, or its first.
  std::string program_id() const { return execute::program_id(launch->grid, block); }
  // The line of the flag or the polling loop at which it has yielded.
  Loc waiting_at() const { return yielded_at_->loc; }
  const std::string& kind() const { return launch->program->cores[image_->kind].name; }
  int pc() const { return pc_; }
  // The index of its kind in the program's cores, and which core of that kind it is.
  int kind_index() const { return image_->kind; }
  int instance() const { return instance_; }

  LaunchState* launch = nullptr;
  int64_t block = 0;
  std::vector<buffer::Word> trace;
  bool changed_gm = false;

 private:
  [[noreturn]] void outside_tile(const Place& place) const;
  Status finish_poll();
  void pass_stop_point(const Action& action);

  const CoreImage* image_ = nullptr;
  int instance_ = 0;
  int pc_ = 0;
  const Action* yielded_at_ = nullptr;
  int64_t unchecked_work_ = 0;  // since the last stop point
  std::vector<int64_t> registers_;
  std::vector<std::byte*> regions_;
  std::vector<std::byte*> other_copies_;
  Arena arena_;
  std::byte* memory_ = nullptr;
  std::byte* workspace_ = nullptr;
  CrossFlags* flags_ = nullptr;

  // As they were when the core last came round a polling loop.
  static constexpr int kNotPolling = -1;
  int polled_pc_ = kNotPolling;
  std::vector<int64_t> polled_registers_;
  std::vector<std::byte> polled_memory_;
};

}  // namespace piton::execute
