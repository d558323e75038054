// The listing that `piton compile` shows: the buffers, and then the code of each kind of core. It
// is for people, and leaves out details. text.h has the form that reads back.
#pragma once

#include <string>

#include "ir/buffer/program.h"

namespace piton::buffer {

// The program must have reached Stage::Cores.
std::string listing_of(const Program& program);

}  // namespace piton::buffer
