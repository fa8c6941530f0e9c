#include "server/http/http_server.h"

#include <httplib.h>

namespace telemat::http {
namespace {

httplib::Server::Handler probe(const Engine& engine, bool (Engine::*test)() const,
                               const char* failing) {
  return [&engine, test, failing](const httplib::Request&, httplib::Response& response) {
    const bool passes = (engine.*test)();
    response.status = passes ? 200 : 503;
    response.set_content(passes ? "ok\n" : failing, "text/plain");
  };
}

}  // namespace

StatusOr<std::unique_ptr<HttpServer>> HttpServer::start(Engine& engine, const std::string& host,
                                                        int port) {
  auto server = std::make_unique<httplib::Server>();
  // The library's default is SO_REUSEPORT, which lets a second server share the port.
  server->set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  server->set_payload_max_length(4096);
  server->set_keep_alive_max_count(1);
  server->set_keep_alive_timeout(1);
  server->set_read_timeout(2);
  server->Get("/healthz", probe(engine, &Engine::healthy, "a device has failed\n"));
  server->Get("/readyz", probe(engine, &Engine::ready, "not accepting jobs\n"));
  server->Get("/v1/status", [&engine](const httplib::Request&, httplib::Response& response) {
    response.set_content(to_json(engine.status()) + "\n", "application/json");
  });
  if (port == 0) {
    port = server->bind_to_any_port(host);
  } else if (!server->bind_to_port(host, port)) {
    port = -1;
  }
  if (port < 0) return absl::UnavailableError("cannot listen for HTTP on " + host);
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
}

}  // namespace telemat::http
