// Piton's errors, by kind. The bindings turn each kind into a Python exception class.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "support/source.h"
#include "support/text.h"

namespace piton {

enum class Fault {
  Invalid,      // malformed input: IR text, a chip file, a launch argument
  Unsupported,  // Piton or the chip lacks the op, dtype or option
  Capacity,     // an on-chip memory overflows
  Memory,       // an access outside a tensor or a tile
  Race,         // between programs, or between the cores of one
  Undefined,    // a result depends on a value that nothing defined
  Deadlock,     // cores or programs wait for each other
  Assertion,    // the kernel's own assertion failed
  Limit,        // the kernel or the launch passes one of Piton's limits
  Internal,     // a bug in Piton
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, Loc loc, const std::string& message)
      : std::runtime_error(message), fault(fault), loc(loc) {}

  Fault fault;
  Loc loc;
};

// A buffer that is live where a memory overflows.
struct LiveTile {
  std::string what;
  Loc loc;
  int64_t bytes;  // of all its copies together
  int copies;
};

// The error for buffers that do not fit an on-chip memory.
class Overflow : public Error {
 public:
  Overflow(Loc loc, std::string memory, int64_t needed, int64_t available,
           std::vector<LiveTile> tiles)
      : Error(Fault::Capacity, loc, cat(memory, " overflow")),
        memory(std::move(memory)),
        needed(needed),
        available(available),
        tiles(std::move(tiles)) {}

  std::string memory;
  int64_t needed;
  int64_t available;
  std::vector<LiveTile> tiles;
};

template <class... Parts>
[[noreturn]] void fail(Fault fault, Loc loc, const Parts&... parts) {
  throw Error(fault, loc, cat(parts...));
}

// Checks an invariant of Piton's own. A failure is a bug in Piton, and never the user's fault.
inline void ensure(bool holds, const char* invariant, Loc loc = {}) {
  if (!holds) fail(Fault::Internal, loc, "internal error, expected: ", invariant);
}

}  // namespace piton
