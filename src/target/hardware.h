// The names of an AI Core's memories and pipes. Which of them a chip has is in its chip file.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "support/named.h"

namespace piton {

// Workspace is the part of GM through which Cube and Vector cores hand tiles over.
enum class Space : uint8_t { UB, L1, L0A, L0B, L0C, BT, Workspace, GM };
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

// One pipe of one kind of core; `core` indexes the chip's list of kinds.
struct Unit {
  int core = 0;
  Pipe pipe = Pipe::Scalar;
  auto operator<=>(const Unit&) const = default;
};

}  // namespace piton
