#include "server/http/probe.h"

#include <httplib.h>

#include "absl/strings/ascii.h"

namespace telemat::http {
namespace {

constexpr std::time_t kProbeSeconds = 3;

Status probe_with(httplib::ClientImpl& client, const char* path) {
  client.set_connection_timeout(kProbeSeconds);
  client.set_read_timeout(kProbeSeconds);
  const httplib::Result answer = client.Get(path);
  if (!answer) return absl::UnavailableError("no answer: " + httplib::to_string(answer.error()));
  if (answer->status == 200) return OkStatus();
  std::string body = answer->body;
  absl::StripAsciiWhitespace(&body);
  return absl::UnavailableError(absl::StrCat(answer->status, " ", quote(body)));
}

}  // namespace

Status probe_server(const std::string& host, int port, bool tls, const char* path) {
  if (!tls) {
    httplib::ClientImpl client(host, port);
    return probe_with(client, path);
  }
  httplib::SSLClient client(host, port);
  client.enable_server_certificate_verification(false);
  return probe_with(client, path);
}

}  // namespace telemat::http
