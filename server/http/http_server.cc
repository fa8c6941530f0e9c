#include "server/http/http_server.h"

#include <httplib.h>
#include <openssl/ssl.h>

#include "server/http/connection_threads.h"
#include "server/http/hang_up.h"
#include "server/http/metrics.h"
#include "status_page.h"

namespace telemat::http {
namespace {

/// The page is one file, and may only ask this server for its status.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// How long a stop waits for the requests that are under way.
constexpr Duration kStopGrace = std::chrono::milliseconds{500};

httplib::Server::Handler probe(const Engine& engine, bool (Engine::*test)() const,
                               const char* failing) {
  return [&engine, test, failing](const httplib::Request&, httplib::Response& response) {
    const bool passes = (engine.*test)();
    response.status = passes ? 200 : 503;
    response.set_content(passes ? "ok\n" : failing, "text/plain");
  };
}

/// Nothing unless a certificate came and was verified; empty if it has no common name.
std::optional<std::string> verified_subject(const SSL* connection) {
  const X509* certificate = connection == nullptr ? nullptr : SSL_get0_peer_certificate(connection);
  if (certificate == nullptr || SSL_get_verify_result(connection) != X509_V_OK) return std::nullopt;
  const X509_NAME* subject = X509_get_subject_name(certificate);
  const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  if (index < 0) return "";
  unsigned char* text = nullptr;
  const int size =
      ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
  std::string name(text, text + std::max(size, 0));
  OPENSSL_free(text);
  return name;
}

StatusOr<Caller> http_caller(const Access& access, const httplib::Request& request) {
  Credentials shown;
  if (request.get_header_value_count("Authorization") > 1) {
    return error(reason::kBadCredentials, "the request has several authorization headers");
  }
  if (request.has_header("Authorization")) {
    ASSIGN_OR_RETURN(shown.token, token_in_header(request.get_header_value("Authorization"), true));
  } else {
    shown.subject = verified_subject(static_cast<const SSL*>(request.ssl));
  }
  return access.identify(shown);
}

using CallerHandler = std::function<void(const Caller&, httplib::Response&)>;

httplib::Server::Handler for_callers(const Access& access, CallerHandler answer) {
  return [&access, answer = std::move(answer)](const httplib::Request& request,
                                               httplib::Response& response) {
    response.set_header("Cache-Control", "no-store");
    response.set_header("X-Content-Type-Options", "nosniff");
    const StatusOr<Caller> caller = http_caller(access, request);
    if (caller.ok()) return answer(*caller, response);
    response.status = 401;
    response.set_header("WWW-Authenticate", R"(Basic realm="telemat")");
    response.set_header("WWW-Authenticate", R"(Bearer realm="telemat")");
    response.set_content(absl::StrCat(caller.status().message(), "\n"), "text/plain");
  };
}

/// Each handshake takes the certificates of its moment, and none resumes an older one's session.
bool set_up_tls(SSL_CTX& context, Access& access) {
  const auto present = [](SSL* connection, void* object) {
    const auto rules = static_cast<const Access*>(object)->rules();
    return rules->certificates->present_on(*connection).ok() ? 1 : 0;
  };
  SSL_CTX_set_cert_cb(&context, present, &access);
  SSL_CTX_set_session_cache_mode(&context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(&context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
  return SSL_CTX_set_num_tickets(&context, 0) == 1 &&
         SSL_CTX_set_min_proto_version(&context, TLS1_2_VERSION) == 1;
}

/// Newer releases of the library pass the context this way.
[[maybe_unused]] bool set_up_tls(void* context, Access& access) {
  return set_up_tls(*static_cast<SSL_CTX*>(context), access);
}

std::unique_ptr<httplib::Server> make_http_server(Access& access) {
  if (access.rules()->certificates == nullptr) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>(
      [&access](auto&& context) -> bool { return set_up_tls(context, access); });
}

}  // namespace

StatusOr<std::unique_ptr<HttpServer>> HttpServer::start(Engine& engine, const std::string& host,
                                                        int port) {
  std::unique_ptr<httplib::Server> server = make_http_server(engine.access());
  // The library's default is SO_REUSEPORT, which lets a second server share the port.
  const auto listener = std::make_shared<int>();
  server->set_socket_options([listener](int socket) {
    *listener = socket;
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  server->new_task_queue = [] { return new ConnectionThreads; };
  server->set_payload_max_length(4096);
  server->set_keep_alive_max_count(1);
  server->set_keep_alive_timeout(1);
  server->set_read_timeout(2);
  server->Get("/healthz", probe(engine, &Engine::healthy, "a device has failed\n"));
  server->Get("/readyz", probe(engine, &Engine::ready, "not accepting jobs\n"));
  const auto status = [&engine](const Caller& caller, httplib::Response& response) {
    response.set_content(to_json(engine.status(caller)) + "\n", "application/json");
  };
  server->Get("/v1/status", for_callers(engine.access(), status));
  const auto metrics = [&engine](const Caller& caller, httplib::Response& response) {
    response.set_content(
        metrics_text(engine.status(caller), engine.tallies(caller), engine.healthy()),
        "text/plain; version=0.0.4; charset=utf-8");
  };
  server->Get("/metrics", for_callers(engine.access(), metrics));
  const auto page = [](const Caller& /*caller*/, httplib::Response& response) {
    response.set_header("Content-Security-Policy", kPagePolicy);
    response.set_content(kStatusPage, "text/html; charset=utf-8");
  };
  server->Get("/", for_callers(engine.access(), page));
  if (port == 0) {
    port = server->bind_to_any_port(host);
  } else if (!server->bind_to_port(host, port)) {
    port = -1;
  }
  if (port < 0) return absl::UnavailableError("cannot listen for HTTP on " + host);
  // With the library's backlog of 5, a burst of connections would cost a probe a second or more.
  listen(*listener, SOMAXCONN);
  return std::make_unique<HttpServer>(std::move(server), port);
}

HttpServer::HttpServer(std::unique_ptr<httplib::Server> bound, int port)
    : server_(std::move(bound)), port_(port), thread_([this] {
        server_->listen_after_bind();
        ended_ = true;
      }) {}

HttpServer::~HttpServer() {
  // A stop that comes before the thread is listening would be lost.
  while (!ended_ && !server_->is_running()) std::this_thread::yield();
  server_->stop();
  // The library's timeouts are for each read, so a peer that drips its request never meets them.
  const Time deadline = Clock::now() + kStopGrace;
  while (!ended_) {
    if (Clock::now() > deadline) hang_up_on(port_);
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
}

}  // namespace telemat::http
