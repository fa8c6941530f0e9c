#include "server/process/health_command.h"

#include <iostream>

#include "server/http/probe.h"
#include "server/setup/flags.h"

namespace telemat {

int health_command(int argc, const char* const* argv) {
  std::vector<const char*> words(argv + 1, argv + argc);
  const auto take = [&](std::string_view flag) { return std::erase(words, flag) > 0; };
  if (take("-h") || take("--help")) {
    std::cout << "usage: telemat-server health [--ready] [the server's flags]\n\n"
                 "Asks a running server's /healthz, or with --ready its /readyz, and exits with 0\n"
                 "if all is well. It finds the server by the same flags and variables.\n";
    return 0;
  }
  const bool ready = take("--ready");
  const auto parsed = parse_flags(static_cast<int>(words.size()), words.data());
  if (const int* code = std::get_if<int>(&parsed)) return *code;
  const auto& flags = std::get<Flags>(parsed);
  if (!flags.http || flags.http->port == 0) {
    std::cerr << "telemat-server health: it needs the HTTP port, from --http or TELEMAT_HTTP\n";
    return 1;
  }
  Address address = *flags.http;
  if (address.host == "0.0.0.0") address.host = "127.0.0.1";
  if (address.host == "::") address.host = "::1";
  const Status status =
      http::probe_server(address.host, address.port, flags.security.tls_cert.has_value(),
                         ready ? "/readyz" : "/healthz");
  if (status.ok()) return 0;
  std::cerr << "telemat-server health: " << address.to_string() << ": " << status.message() << '\n';
  return 1;
}

}  // namespace telemat
