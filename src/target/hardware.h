// This header names the memories and pipes that an AI Core can have. A chip file says which of
// them a chip does have, and how many cores.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "support/named.h"

namespace piton {

// A space is a memory that can hold a tile. The workspace is the part of GM through which cores
// hand tiles over when no route joins their own memories.
enum class Space : uint8_t { UB, L1, L0A, L0B, L0C, BT, Workspace, GM };
// A pipe is an execution unit with its own in-order queue of instructions.
enum class Pipe : uint8_t { Scalar, Vector, Cube, MTE1, MTE2, MTE3, FixPipe };

struct Named {
  std::string_view name;
};

inline constexpr std::array<Named, 8> kSpaces{
    {{"UB"}, {"L1"}, {"L0A"}, {"L0B"}, {"L0C"}, {"BT"}, {"workspace"}, {"GM"}}};
inline constexpr std::array<Named, 7> kPipes{
    {{"scalar"}, {"vector"}, {"cube"}, {"mte1"}, {"mte2"}, {"mte3"}, {"fixpipe"}}};

constexpr std::string_view name(Space space) { return kSpaces[index_of(space)].name; }
constexpr std::string_view name(Pipe pipe) { return kPipes[index_of(pipe)].name; }
constexpr bool is_on_chip(Space space) { return space < Space::Workspace; }

// These are the limits on what a chip file may describe, and they only size arrays. An AI Core has
// one core with the Cube, and may have separate Vector cores as a second kind.
inline constexpr int kMaxCoreKinds = 2;
inline constexpr int kMaxCoresOfKind = 4;
inline constexpr int kMaxCoresInBlock = 1 + kMaxCoresOfKind;

// A unit is one pipe of one kind of core. `core` indexes the chip's list of kinds.
struct Unit {
  int core = 0;
  Pipe pipe = Pipe::Scalar;
  auto operator<=>(const Unit&) const = default;
};

}  // namespace piton
