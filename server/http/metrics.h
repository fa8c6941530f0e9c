#pragma once

#include <string>

#include "server/engine/tallies.h"
#include "telemat/status.h"

namespace telemat::http {

/// Prometheus's text format. docs/monitoring.md lists the metrics.
std::string metrics_text(const ServerStatus& status, const Tallies& tallies, bool healthy);

}  // namespace telemat::http
