// Operations on tensors, with NumPy's meaning. Each is checked at once, throwing Error if it
// cannot work, and recorded. Nothing is sent until a result is wanted or the recording grows long.
#pragma once

#include "telemat/elementwise.h"
#include "telemat/reductions.h"
#include "telemat/shapes.h"
