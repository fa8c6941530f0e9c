#pragma once

#include <memory>
#include <string>
#include <thread>

#include "server/engine/engine.h"

namespace httplib {
class Server;
}

namespace telemat::http {

/// Serves the probes, the status, its page and the metrics until it is destroyed, with TLS if
/// Engine::access has certificates. The engine must outlive it.
class HttpServer {
 public:
  static StatusOr<std::unique_ptr<HttpServer>> start(Engine& engine, const std::string& host,
                                                     int port);

  HttpServer(std::unique_ptr<httplib::Server> bound, int port);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  int port() const { return port_; }

 private:
  std::unique_ptr<httplib::Server> server_;
  int port_;
  std::atomic<bool> ended_ = false;
  std::jthread thread_;
};

}  // namespace telemat::http
