// What is behind a Future.
#pragma once

#include <memory>

#include "client/src/shipment.h"
#include "telemat/future.h"

namespace telemat::detail {

/// Starts to fetch the targets. That takes a thread only if it needs more than one job on the
/// pipeline: a transfer, a new lease or a second try.
std::unique_ptr<Pending> start_errand(std::shared_ptr<Session> session, Targets targets,
                                      const JobOptions& options);

}  // namespace telemat::detail
