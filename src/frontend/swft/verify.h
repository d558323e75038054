// Checks what lowering relies on, so that a fault in the tracer is an error and no crash:
//  - values have a known type, and tensors a shape that can be counted;
//  - an op has the values and attributes that it takes, in the memories that it works on;
//  - their shapes and types fit, and nothing writes a constant;
//  - a tensor in GM has an address before it is used;
//  - branches and loops nest.
#pragma once

#include "frontend/swft/stage.h"

namespace piton::swft {

// Throws Fault::Invalid for the first thing at fault.
void verify(const Stage& stage);

}  // namespace piton::swft
