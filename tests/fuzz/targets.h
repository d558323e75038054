// Each target gives a text to one reader, and then compiles, runs and times whatever it accepts.
#pragma once

#include <array>
#include <string_view>

namespace piton::fuzz {

struct Target {
  std::string_view name;
  // May throw any Error but an internal one. All else that goes wrong is a finding.
  void (*take)(std::string_view text);
};

extern const std::array<Target, 6> kTargets;

}  // namespace piton::fuzz
