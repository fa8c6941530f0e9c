#pragma once

#include "server/plan/builder.h"

namespace telemat {

/// Adds a product as PlanBuilder::launch does. If slices of its rows or columns would be too long,
/// it goes in tiles of both, and each tile may be a sum of partial products over ranges of k.
void add_product(PlanBuilder& plan, const Launch& product, const std::vector<BufferId>& inputs,
                 BufferId output);

}  // namespace telemat
