#pragma once

#include <string>

#include "core/error.h"

namespace telemat::http {

/// Whether a server answers `path` with 200. It sends no secret, and so verifies no certificate.
Status probe_server(const std::string& host, int port, bool tls, const char* path);

}  // namespace telemat::http
