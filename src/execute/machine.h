// A `Machine` is a resumable interpreter for the code of one core of one block. This header also
// defines the decoded form of that code, and the state that machines share.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "execute/global_memory.h"
#include "execute/simd/kernels.h"
#include "execute/watcher.h"
#include "ir/buffer/program.h"
#include "ir/buffer/trace.h"

namespace piton::execute {

using Grid = std::array<int64_t, 3>;

// Formats the program id of a block as "(x, y, z)".
std::string program_id(const Grid& grid, int64_t block);

// A place is the location of an operand in host memory, resolved as far as is possible before the
// program runs. `Machine::at` turns it into a pointer.
struct Place {
  // One axis of a view whose size is known only at run time.
  struct Extent {
    buffer::RegId reg;
    int64_t most;
    int64_t stride;
  };

  int region = 0;          // region 0 is the registers, then come the buffers and the temporaries
  int64_t offset = 0;      // in bytes
  buffer::RegId reg = {};  // a register with a further offset in elements, in [lowest, highest]
  int64_t element_bytes = 0;
  int64_t lowest = 0;
  int64_t highest = 0;
  Loc loc = {};
  // If there are any, `lowest` and `highest` bound the offset of each element, not of the first.
  std::vector<Extent> extents = {};
};

// This is what the host does for one instruction on tiles (see tile_work.h).
using TileWork = std::function<void(Machine&)>;

// An action is one decoded instruction.
struct Action {
  enum Kind : uint8_t {
    Scalar,    // calls `scalar` on registers
    Tile,      // calls `tile`
    Rotate,    // switches a multibuffered buffer to its other copy
    Choose,    // switches it to the copy in `regs[0]`
    SetFlag,   // sets a flag between cores
    WaitFlag,  // waits for a flag between cores
    Lockstep,  // waits until this Vector core is next in lockstep
    Jump,      // always jumps
    Branch,    // jumps if its condition is false
    Repeat,    // ends a loop: jumps back if its condition is true
    Poll,      // is like `Repeat`, but the loop waits for another block, so the machine yields
    End,
  };

  Kind kind = End;
  std::array<int, 4> regs{};  // the result and then the operands, or else a jump's condition
  int target = 0;             // the index of an action, a region or a flag
  int64_t work = 0;           // its estimated host time, roughly in nanoseconds
  simd::ScalarKernel scalar = nullptr;
  TileWork tile = {};
  Loc loc = {};
};

// A region gives the offsets of a buffer's copies in host memory.
struct Region {
  bool is_shared = false;  // whether it is in the block's workspace and not in the core's arena
  std::vector<int64_t> offsets = {0};
  int64_t instance_stride = 0;  // the distance to the same buffer of the next core of this kind
};

// This is a range of host memory that holds zeros when a block starts. Its offsets are a region's.
struct Cleared {
  bool is_shared;
  int64_t instance_stride;
  int64_t begin;
  int64_t end;
  auto operator<=>(const Cleared&) const = default;
};

// An image is the decoded code and the memory layout of one kind of core.
struct CoreImage {
  int kind = 0;
  std::vector<Action> actions;
  std::vector<Region> regions;
  int64_t arena_bytes = 0;
  int64_t shared_bytes = 0;  // how much it needs of the memory that a block's cores share
  // These give the start and the size of UB, whose contents a polling loop compares.
  Region state;
  int64_t state_bytes = 0;
  // An imported program may read memory that it has not written, such as the lanes that a masked
  // load leaves out. Without this, it would see what the thread's previous block left there.
  std::vector<Cleared> cleared;
};

// This records an out-of-bounds access that did not stop the launch: a load, which read zeros, or a
// store, which was dropped.
struct OutOfBounds {
  // All kinds but the first are lanes that the source masks off, but that the real compiler's
  // lowering accesses anyway. Only `--check` reports those.
  enum class Kind : uint8_t {
    Unmasked,      // a lane that the kernel itself asks for
    MaskedLane,    // a lane of a tile with a discrete mask
    MaskedScalar,  // a masked access to a scalar
    MaskedAtomic,  // an atomic whose mask is a scalar
    RestOfRow,     // the part of a gathered row that lies beyond the row's bounds
  };
  static constexpr size_t kKinds = 5;

  int64_t block;
  Loc loc;
  bool is_store;
  Kind kind;
  std::string description;
};

// This is the state that all the blocks of a launch share.
struct LaunchState {
  // A signal is a word of GM through which blocks synchronise. Its version counts the writes to it.
  struct Signal {
    buffer::Word id;
    buffer::Word version;
  };

  const buffer::Program* program = nullptr;
  Grid grid{};
  std::vector<int64_t> registers;  // the initial registers of every core, apart from its own ids
  IdVector<ParamId, Storage> arguments;  // the memory that each parameter may access
  std::vector<Storage> storages;         // all live storages, if some address has no known origin
  // Under `--check`, this holds the whole storage of each parameter. Lanes that are masked off but
  // that a chip would still touch are checked against it. In any other launch it is empty.
  IdVector<ParamId, Storage> masked_bounds;
  int64_t workspace = 0;  // the device address of block 0's workspace
  int64_t workspace_bytes = 0;
  bool traces = false;  // whether the machines record traces
  bool drops_stray_stores = false;
  Watcher* watcher = nullptr;
  // This says whether the watcher also sees the transfers that a run without values leaves out.
  bool watches_skipped_transfers = false;

  // For each source line and kind, this keeps the access of the lowest block. `mutex` guards it.
  std::vector<OutOfBounds> out_of_bounds;
  std::mutex mutex;
  // Only launches that run in a fixed order use the next two, so they need no lock.
  std::map<int64_t, Signal> signals;  // by address
  std::string printed;
};

// An arena is a block of host memory that is zeroed when it is allocated, and never shrinks. The
// operating system maps its pages only when they are first touched.
class Arena {
 public:
  // Returns at least `bytes` of page-aligned memory. Growing discards the old contents.
  std::byte* reserve(int64_t bytes);

 private:
  struct Free {
    void operator()(void* memory) const;
  };
  std::unique_ptr<void, Free> memory_;
  int64_t capacity_ = -1;
};

// `CrossFlags` holds the counters of the flags between the cores of one block.
class CrossFlags {
 public:
  void reset(const buffer::Program& program);
  void set(int flag, int instance);
  // Consumes one set from each core that sets the flag. Returns false if one has not set it yet.
  bool try_wait(int flag, int instance);
  // Passes a lockstep point if this core is next, and returns whether it did. The Vector cores go
  // in rotation, starting with core 0 (see execute/lockstep.h).
  bool try_pass_lockstep(int instance, int instances);
  // Lets all cores run freely from now on. Returns false if they already do.
  bool end_lockstep();

  int64_t changes = 0;  // counts sets, successful waits and lockstep points, to detect progress

 private:
  const buffer::Program* program_ = nullptr;
  std::array<int64_t, kMaxCoresOfKind> passed_{};  // the lockstep points passed
  bool is_in_lockstep_ = true;
  // These are the sets that no wait has consumed yet, by flag, setter and waiter.
  std::vector<std::array<std::array<int64_t, kMaxCoresOfKind>, kMaxCoresOfKind>> counts_;
};

class Machine {
 public:
  enum class Status {
    Done,
    Paused,   // It has used up its budget.
    Polled,   // It has finished an iteration of a loop that waits for another block.
    Stuck,    // As `Polled`, but the iteration changed nothing.
    Blocked,  // It waits for another core's flag, or at a lockstep point.
  };

  // Prepares the machine for a launch. It can then run any number of blocks, one after another.
  void bind(const CoreImage& image, LaunchState& launch, int instance, std::byte* workspace,
            CrossFlags& flags);
  void start(int64_t block);
  // Runs until the block ends or the machine has to yield. It yields at the end of a loop once the
  // actions' estimated work exceeds `budget`.
  Status run(int64_t budget);

  // Returns the host address of an operand. Throws if a run-time offset leaves the buffer.
  std::byte* at(const Place& place) const {
    std::byte* address = regions_[place.region] + place.offset;
    if (!place.reg) [[likely]]
      return address;
    if (!place.extents.empty()) return at_with_extents(place);
    const int64_t moved = registers_[place.reg.index];
    if (moved < place.lowest || moved > place.highest) outside_tile(place);
    return address + moved * place.element_bytes;
  }
  int64_t reg(buffer::RegId id) const { return registers_[id.index]; }
  // Returns the device address of a byte of this block's workspace.
  int64_t workspace_address(const std::byte* host) const {
    return launch->workspace + block * launch->workspace_bytes + (host - workspace_);
  }
  // Returns the memory that a pointer parameter may access.
  const Storage& storage_of(ParamId param) const {
    return param == workspace_param_ ? workspace_storage_ : launch->arguments[param];
  }
  // Returns "(x, y, z)" for the program that the core is running. If the block runs several, and
  // its code does not show which one that is, the result is "of block N".
  std::string program_id() const;
  // Returns the source line at which the machine last yielded.
  Loc waiting_at() const { return yielded_at_->loc; }
  const std::string& kind() const { return launch->program->cores[image_->kind].name; }
  int pc() const { return pc_; }
  // These return the index of the core's kind in the program, and which core of that kind it is.
  int kind_index() const { return image_->kind; }
  int instance() const { return instance_; }

  LaunchState* launch = nullptr;
  int64_t block = 0;
  std::vector<buffer::Word> trace;  // what it has traced since the runner last collected it
  bool changed_gm = false;          // whether the latest call of `run` may have changed GM

 private:
  [[noreturn]] void outside_tile(const Place& place) const;
  std::byte* at_with_extents(const Place& place) const;
  // Returns the memory in which the offsets of a `Region` or a `Cleared` count.
  std::byte* base_of(const auto& region) const {
    return region.is_shared ? workspace_ + instance_ * region.instance_stride : memory_;
  }
  Status finish_poll();
  void pass_stop_point(const Action& action);

  const CoreImage* image_ = nullptr;
  int instance_ = 0;
  int pc_ = 0;
  const Action* yielded_at_ = nullptr;
  int64_t unchecked_work_ = 0;  // the estimated work since the last check for Ctrl-C
  std::vector<int64_t> registers_;
  std::vector<std::byte*> regions_;
  std::vector<std::byte*> other_copies_;
  Arena arena_;
  std::vector<std::span<std::byte>> cleared_;
  std::byte* state_ = nullptr;
  std::byte* memory_ = nullptr;  // the start of the arena
  std::byte* workspace_ = nullptr;
  ParamId workspace_param_;  // in an imported program that has a workspace
  Storage workspace_storage_;
  CrossFlags* flags_ = nullptr;

  // These hold the core's state at the end of the previous iteration of a polling loop.
  static constexpr int kNotPolling = -1;
  int polled_pc_ = kNotPolling;
  std::vector<int64_t> polled_registers_;
  std::vector<std::byte> polled_memory_;
};

}  // namespace piton::execute
